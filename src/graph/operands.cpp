#include "graph/operands.h"

#include <algorithm>

namespace dy2st::graph {
namespace {

// Of two sizes that are equal, the form that both are to take.
Size common_form(Size a, Size b) {
  if (identical(a, b)) return a;
  a = resolved(a);
  b = resolved(b);
  return b.is_constant() || (!a.is_known_at_entry() && b.is_known_at_entry()) ? b : a;
}

std::optional<Size> broadcast_sizes(Size a, Size b) {
  if (identical(a, b) || (stretches(b, a) && expect(b == 1))) return a;
  if (stretches(a, b) && expect(a == 1)) return b;
  if (expect(a == b)) return common_form(a, b);
  if (expect(a == 1)) return b;
  return expect(b == 1) ? std::optional(a) : std::nullopt;
}

Shape must_broadcast(std::span<const Size> a, std::span<const Size> b) {
  std::optional<Shape> shape = broadcast_shapes(a, b);
  require(shape.has_value(), "shapes do not broadcast");
  return std::move(*shape);
}

}  // namespace

std::vector<NodeId> ids(std::span<const Value> values) {
  std::vector<NodeId> result(values.size());
  std::ranges::transform(values, result.begin(), &Value::id);
  return result;
}

Value with_size(Value x, size_t axis, Size size) {
  if (identical(x.shape()[axis], size)) return x;
  Shape shape(x.shape().begin(), x.shape().end());
  shape[axis] = size;
  return relabel(x, shape);
}

void unify(Value& x, size_t x_axis, Value& y, size_t y_axis) {
  const Size a = x.shape()[x_axis], b = y.shape()[y_axis];
  require(expect(a == b), "sizes disagree");
  x = with_size(x, x_axis, common_form(a, b));
  y = with_size(y, y_axis, common_form(a, b));
}

std::optional<Shape> broadcast_shapes(std::span<const Size> a, std::span<const Size> b) {
  if (a.size() < b.size()) std::swap(a, b);
  Shape shape(a.begin(), a.end());
  for (size_t i = 0; i < b.size(); ++i) {
    Size& size = shape[a.size() - b.size() + i];
    const std::optional<Size> common = broadcast_sizes(size, b[i]);
    if (!common) return std::nullopt;
    size = *common;
  }
  return shape;
}

void broadcast_together(std::span<Value> values) {
  const auto differ = [](Value a, Value b) { return !identical(a.shape(), b.shape()); };
  if (std::ranges::adjacent_find(values, differ) == values.end()) return;
  Shape shape;
  for (const Value x : values) shape = must_broadcast(shape, x.shape());
  for (Value& x : values) x = broadcast_to(x, shape);
}

void broadcast_batches(std::span<Value> matrices) {
  Shape batch;
  for (const Value x : matrices) {
    require(x.rank() >= 2, "an operand of a product is not a matrix");
    batch = must_broadcast(batch, x.shape().first(x.rank() - 2));
  }
  for (Value& x : matrices) {
    Shape shape = batch;
    shape.insert(shape.end(), x.shape().end() - 2, x.shape().end());
    x = broadcast_to(x, shape);
  }
}

}  // namespace dy2st::graph
