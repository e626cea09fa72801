#include "frameworks/formulas/layers.h"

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
    const Size excess = reach - window.padding - shape[axis];
    // A constant amount makes simpler code, even if some of it goes unread.
    high[axis] = excess.is_constant() ? max(excess, 0) : window.padding + window.overhang;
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

// How many elements each position of the window covers, of `size` and `margin` on either side.
Value covered_counts(graph::Graph& graph, const Window& window, Size size, Size margin) {
  const Size last_end = (window.count - 1) * window.stride - window.padding + window.size;
  if (surely(margin == window.padding) &&
      (surely(window.overhang == 0) || surely(last_end <= size + margin))) {
    return as_value(graph, window.size);
  }
  const auto number = [&](Size n) { return as_value(graph, n); };
  const Value start =
      iota(graph, {window.count}, 0) * number(window.stride) - number(window.padding);
  return minimum(start + number(window.size), number(size + margin)) -
         maximum(start, number(-margin));
}

// Part `which` of the last axis, where each part is as wide as `like`.
Value gate(Value gates, Size which, Value like) {
  const Size width = like.shape().back();
  return slice(gates, gates.rank() - 1, which * width, width);
}

// The kernels for products take only floats, so the rest are sums of a broadcast product.
Value product_of_matrices(Value a, Value b) {
  if (is_float(a.dtype()) || is_complex(a.dtype())) return matmul(a, b);
  Shape spread = shape_of(b);
  spread.insert(spread.end() - 2, 1);
  const Value terms = multiply(with_unit_axes(a, 0, 1), reshape(b, spread));
  const Axes depth{terms.rank() - 2};
  Shape shape = shape_of(terms);
  shape.erase(shape.end() - 2);
  return reshape(a.dtype() == DType::Bool ? any(terms, depth) : sum(terms, depth), shape);
}

}  // namespace

Value matrix_product(Value a, Value b) {
  const bool has_rows = a.rank() > 1, has_columns = b.rank() > 1;
  const Value product = product_of_matrices(has_rows ? a : with_unit_axes(a, 1, 0),
                                            has_columns ? b : with_unit_axes(b, 0, 1));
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
    const Value counts =
        covered_counts(*x.graph, window, size, counts_padding ? window.padding : 0);
    divisor = divisor * with_unit_axes(cast(counts, x.dtype()), 0, windows.size() - 1 - i);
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
