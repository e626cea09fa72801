// Matrix products, pooling and recurrent cells.
#pragma once

#include <optional>
#include <utility>

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

// NumPy's matmul, for any one dtype: a vector on either side acts as a matrix, and then loses the
// added axis.
Value matrix_product(Value a, Value b);
// x @ weight.T + bias.
Value linear(Value x, Value weight, std::optional<Value> bias);

// How a pooling window moves along one of the trailing axes.
struct Window {
  Size size, stride, padding, dilation;
  Size count;     // Of its positions.
  Size overhang;  // The last position reaches no further than this past the padding.
};
Value max_pool(Value x, const std::vector<Window>& windows);
Value average_pool(Value x, const std::vector<Window>& windows, bool counts_padding);

// `from_input` and `from_state` are the two linear maps' results, with the gates side by side.
Value gru_cell(Value from_input, Value from_state, Value state);
// Returns the new hidden state and the new cell.
std::pair<Value, Value> lstm_cell(Value gates, Value cell);

}  // namespace dy2st::frameworks::formulas
