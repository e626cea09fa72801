// Moving elements about.
#pragma once

#include <span>

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

// Integer indices as Int64, with a check that they lie in [0, size).
Value checked_index(Value index, Size size);
// The same, but negative ones count from the end.
Value wrapped_index(Value index, Size size);

// Indexes consecutive axes from `first`. The indices' broadcast shape takes those axes' place.
Value take(Value x, size_t first, std::span<const Value> indices);
inline Value take(Value x, size_t axis, Value index) { return take(x, axis, {&index, 1}); }
// result[i, j] = x[i, index[i, j]] for axis 1. The index has the rank of x.
Value take_along(Value x, size_t axis, Value index);
// Zeros in the shape of `like`, but for `part` at `index`. Both have size 1 along the axis.
Value placed_at(Value part, Value index, Value like, size_t axis);

// Gives x `before` leading and `after` trailing axes of size 1.
Value with_unit_axes(Value x, size_t before, size_t after);
Value vector_of(graph::Graph& graph, DType dtype, std::span<const Value> scalars);
Value flattened(Value x);
Value swap_with_last(Value x, size_t axis);
Value flip(Value x, const Axes& axes);
Value roll(Value x, size_t axis, Size shift);
// Repeats the whole of x along each axis, or each element along one.
Value tile(Value x, const Shape& counts);
Value repeat_each(Value x, size_t axis, Size count);
// Column minus row, for each element of the last two axes.
Value diagonal_number(graph::Graph& graph, Size rows, Size columns);

// Widen one axis with its mirror image, which leaves out the edge, or with copies of its edge.
Value pad_reflecting(Value x, size_t axis, Size low, Size high);
Value pad_replicating(Value x, size_t axis, Size low, Size high);

}  // namespace dy2st::frameworks::formulas
