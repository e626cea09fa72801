#include "frameworks/formulas/indexing.h"

#include <algorithm>
#include <array>

#include "frameworks/formulas/elementwise.h"

namespace dy2st::frameworks::formulas {
namespace {

// Repeats each run of elements that starts at `axis`, and multiplies axis `grown` by the count.
Value repeat_runs(Value x, size_t axis, size_t grown, Size count) {
  if (surely(count == 1)) return x;
  Shape split = shape_of(x), merged = split;
  split.insert(split.begin() + axis, 1);
  const Value single = reshape(x, split);
  split[axis] = count;
  merged[grown] *= count;
  return reshape(broadcast_to(single, split), merged);
}

}  // namespace

Value checked_index(Value index, Size size) {
  const Value wide = cast(index, DType::Int64);
  check_indices((wide >= 0) & (wide < size_like(wide, size)));
  return wide;
}

Value wrapped_index(Value index, Size size) {
  const Value wide = cast(index, DType::Int64);
  return checked_index(where(wide < 0, wide + size_like(wide, size), wide), size);
}

Value with_unit_axes(Value x, size_t before, size_t after) {
  Shape shape = shape_of(x);
  shape.insert(shape.begin(), before, 1);
  shape.insert(shape.end(), after, 1);
  return reshape(x, shape);
}

Value vector_of(graph::Graph& graph, DType dtype, std::span<const Value> scalars) {
  std::vector<Value> parts;
  std::vector<int64_t> bits;  // Of the latest run of constants.
  const auto end_run = [&] {
    parts.push_back(literal(graph, dtype, {bits.size()}, bits));
    bits.clear();
  };
  for (Value scalar : scalars) {
    if (const auto known = as_constant(scalar)) {
      bits.push_back(known->bits);
      continue;
    }
    if (!bits.empty()) end_run();
    parts.push_back(reshape(scalar, {1}));
  }
  if (!bits.empty() || parts.empty()) end_run();
  return concat(parts, 0);
}

Value flattened(Value x) { return reshape(x, {graph::element_count(x.shape())}); }

Value swap_with_last(Value x, size_t axis) {
  Axes order = axis_range(0, x.rank());
  std::swap(order[axis], order.back());
  return permute(x, order);
}

Value take(Value x, size_t first, std::span<const Value> indices) {
  Shape chosen;
  for (Value index : indices) chosen = graph::broadcast_shapes(chosen, index.shape()).value();
  const size_t trailing = x.rank() - first - indices.size();
  Shape shape = shape_of(x);
  shape.erase(shape.begin() + first, shape.end() - trailing);
  shape.insert(shape.begin() + first, chosen.begin(), chosen.end());
  if (surely(graph::element_count(shape) == 0)) return broadcast_to(scalar_like(x, 0), shape);

  std::vector<Value> all;
  all.reserve(x.rank());
  for (size_t axis = 0; axis < first; ++axis) all.push_back(iota(*x.graph, shape, axis));
  for (Value index : indices) all.push_back(with_unit_axes(index, 0, trailing));
  for (size_t axis : axis_range(shape.size() - trailing, shape.size())) {
    all.push_back(iota(*x.graph, shape, axis));
  }
  const Value taken = gather(x, all);
  constexpr int64_t kShortRow = 8;
  if (x.graph->rule_orders == 0 ||
      graph::element_count(x.shape().last(trailing)).hint() >= kShortRow ||
      graph::element_count(x.shape().first(first)).hint() < kShortRow) {
    return taken;
  }
  // The gradient is scattered row by row, and with the leading axes last those rows are long.
  const auto rotated = [](Value y, size_t count) {
    Axes order = axis_range(0, y.rank());
    std::rotate(order.begin(), order.begin() + static_cast<ptrdiff_t>(count), order.end());
    return permute(y, order);
  };
  return differentiated_as(taken,
                           rotated(take(rotated(x, first), 0, indices), shape.size() - first));
}

Value take_along(Value x, size_t axis, Value index) {
  std::vector<Value> all;
  all.reserve(x.rank());
  for (size_t a = 0; a < x.rank(); ++a) {
    all.push_back(a == axis ? index : iota(*x.graph, shape_of(index), a));
  }
  Shape one_each = shape_of(x);
  one_each[axis] = 1;
  if (!surely_equal(index.shape(), one_each)) return gather(x, all);
  // Unlike a scatter, a comparison fuses with what reads it.
  return with_gradient(gather(x, all), x,
                       [&](Value g, Value) { return placed_at(g, index, x, axis); });
}

Value placed_at(Value part, Value index, Value like, size_t axis) {
  const bool is_narrow = item_size(part.dtype()) <= 4 && surely(like.shape()[axis] < INT32_MAX);
  const DType dtype = is_narrow ? DType::Int32 : DType::Int64;
  const Value places = cast(iota(*like.graph, shape_of(like), axis), dtype);
  return select(not_equal(places, cast(index, dtype)), 0, part);
}

Value flip(Value x, const Axes& axes) {
  if (surely(graph::element_count(x.shape()) == 0)) return x;
  graph::IndexMap map(x.rank(), x.rank());
  for (size_t axis = 0; axis < x.rank(); ++axis) map.step(axis, axis) = 1;
  for (size_t axis : axes) {
    map.step(axis, axis) = -1;
    map.offset[axis] = x.shape()[axis] - 1;
  }
  return view(x, shape_of(x), map);
}

Value roll(Value x, size_t axis, Size shift) {
  const Size size = x.shape()[axis];
  const Size moved = shift % size;
  if (surely(moved == 0)) return x;
  return concat(std::array{slice(x, axis, size - moved, moved), slice(x, axis, 0, size - moved)},
                axis);
}

Value tile(Value x, const Shape& counts) {
  for (size_t axis = 0; axis < counts.size(); ++axis) x = repeat_runs(x, axis, axis, counts[axis]);
  return x;
}

Value repeat_each(Value x, size_t axis, Size count) {
  return repeat_runs(x, axis + 1, axis, count);
}

Value diagonal_number(graph::Graph& graph, Size rows, Size columns) {
  return iota(graph, {rows, columns}, 1) - iota(graph, {rows, columns}, 0);
}

Value pad_reflecting(Value x, size_t axis, Size low, Size high) {
  const Size last = x.shape()[axis] - 1;
  const std::array parts{flip(slice(x, axis, min(1, last), low), {axis}), x,
                         flip(slice(x, axis, last - high, high), {axis})};
  return concat(parts, axis);
}

Value pad_replicating(Value x, size_t axis, Size low, Size high) {
  const std::array parts{repeat_each(slice(x, axis, 0, 1), axis, low), x,
                         repeat_each(slice(x, axis, x.shape()[axis] - 1, 1), axis, high)};
  return concat(parts, axis);
}

}  // namespace dy2st::frameworks::formulas
