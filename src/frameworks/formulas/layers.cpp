#include "frameworks/formulas/layers.h"

#include <algorithm>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"

namespace dy2st::frameworks::formulas {
namespace {

Value reduce_windows(Op op, Value x, const std::vector<Window>& windows, double fill) {
  const size_t rank = x.rank(), first = rank - windows.size();
  Shape low(rank), high(rank), shape = shape_of(x);
  graph::IndexMap map(rank, rank + windows.size());
  for (size_t axis = 0; axis < first; ++axis) map.step(axis, axis) = 1;
  for (size_t axis = first; axis < rank; ++axis) {
    const Window& window = windows[axis - first];
    const Size reach = (window.count - 1) * window.stride + (window.size - 1) * window.dilation + 1;
    low[axis] = window.padding;
    high[axis] = std::max<Size>(reach - window.padding - shape[axis], 0);
    map.step(axis, axis) = window.stride;
    map.step(axis, shape.size()) = window.dilation;
    shape[axis] = window.count;
    shape.push_back(window.size);
  }
  const Value padded = pad(x, low, high, graph::Scalar::of_float(x.dtype(), fill));
  const Value pooled = reduced(op, view(padded, shape, map), axis_range(rank, shape.size()));
  shape.resize(rank);
  return reshape(pooled, shape);
}

// Part `which` of the last axis, where each part is as wide as `like`.
Value gate(Value gates, Size which, Value like) {
  const Size width = like.shape().back();
  return slice(gates, gates.rank() - 1, which * width, width);
}

}  // namespace

Value matrix_product(Value a, Value b) {
  const bool has_rows = a.rank() > 1, has_columns = b.rank() > 1;
  const Value product =
      matmul(has_rows ? a : with_unit_axes(a, 1, 0), has_columns ? b : with_unit_axes(b, 0, 1));
  Shape shape = shape_of(product);
  if (!has_rows) shape.erase(shape.end() - 2);
  if (!has_columns) shape.pop_back();
  return reshape(product, shape);
}

Value linear(Value x, Value weight, std::optional<Value> bias) {
  const Value product = matrix_product(x, permute(weight, Axes{1, 0}));
  return bias ? product + *bias : product;
}

Value max_pool(Value x, const std::vector<Window>& windows) {
  return reduce_windows(Op::Amax, x, windows, -kInfinity);
}

Value average_pool(Value x, const std::vector<Window>& windows, bool counts_padding) {
  Value divisor = scalar_like(x, 1);
  for (size_t i = 0; i < windows.size(); ++i) {
    const Window& window = windows[i];
    const Size size = x.shape()[x.rank() - windows.size() + i];
    const Size margin = counts_padding ? window.padding : 0;
    std::vector<int64_t> counts;
    for (Size position = 0; position < window.count; position += 1) {
      const Size start = position * window.stride - window.padding;
      const Size count = std::min(start + window.size, size + margin) - std::max(start, -margin);
      counts.push_back(graph::Scalar::of_int(x.dtype(), count.pin()).bits);
    }
    const bool is_uniform = std::ranges::count(counts, counts[0]) == window.count;
    const Value along = is_uniform ? constant(*x.graph, {x.dtype(), counts[0]})
                                   : literal(*x.graph, x.dtype(), {window.count}, counts);
    divisor = divisor * with_unit_axes(along, 0, windows.size() - 1 - i);
  }
  return reduce_windows(Op::Sum, x, windows, 0) / divisor;
}

Value gru_cell(Value from_input, Value from_state, Value state) {
  const Value reset = sigmoid(gate(from_input, 0, state) + gate(from_state, 0, state));
  const Value keep = sigmoid(gate(from_input, 1, state) + gate(from_state, 1, state));
  const Value candidate = tanh(gate(from_input, 2, state) + gate(from_state, 2, state) * reset);
  return (state - candidate) * keep + candidate;
}

std::pair<Value, Value> lstm_cell(Value gates, Value cell) {
  const Value admitted = sigmoid(gate(gates, 0, cell)) * tanh(gate(gates, 2, cell));
  const Value next = sigmoid(gate(gates, 1, cell)) * cell + admitted;
  return {sigmoid(gate(gates, 3, cell)) * tanh(next), next};
}

}  // namespace dy2st::frameworks::formulas
