// Matrix products.
#pragma once

#include <optional>

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

// NumPy's matmul, for any one dtype: a vector on either side acts as a matrix, and then loses the
// added axis.
Value matrix_product(Value a, Value b);
// x @ weight.T + bias.
Value linear(Value x, Value weight, std::optional<Value> bias);

}  // namespace dy2st::frameworks::formulas
