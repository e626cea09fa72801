// Stride arithmetic. Strides and offsets count elements. NumPy's strides may be negative.
//
// A symbolic size may turn out to be 0 or 1. So each function first looks for an answer that holds
// for every size, and assumes something only where the answer really varies.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/builder.h"

namespace dy2st::frameworks {

using graph::DType;
using graph::Layout;
using graph::Shape;
using graph::Size;
using graph::Value;
using Axes = std::vector<size_t>;

Axes axis_range(size_t first, size_t end);

// For a fact that seldom holds, such as a size being 0. Of inner symbols it is assumed false.
inline bool happens(graph::Fact fact) { return !expect(negated(fact)); }
bool is_empty(std::span<const Size> shape);
// For shapes that are expected to be equal.
bool match(std::span<const Size> a, std::span<const Size> b);

// A symbolic stride never changes its sign.
bool is_backward(Size stride);
// The same elements, with each axis that runs backward turned round.
Layout unflipped(Layout layout);

// The axes from the longest stride to the shortest.
Axes memory_order(const Layout& layout);

// How many elements lie from the lowest to the highest, gaps included.
Size extent(const Layout& layout);

// Dense strides with the axes nested in `order`, outermost first. An axis counts as no shorter
// than `least`.
Shape nested_strides(const Shape& shape, const Axes& order, Size least);
Shape contiguous_strides(const Shape& shape);
bool is_surely_plain(const Layout& layout);  // Whether it surely has exactly those strides.
// Whether it has the nested strides for a `least` of 0, axes of size 1 aside.
bool has_nested_strides(const Layout& layout, const Axes& order);

// Whether the elements, if there are any, fill a block of memory from its start on.
bool is_surely_dense_in(const Layout& layout, const Axes& order);  // Assumes nothing.
bool is_dense_in(const Layout& layout, const Axes& order);
bool is_dense(const Layout& layout);

// Both err on the side of true. `a` and `b` lie in one storage. With `may_coincide`, the same
// elements in the same places do not count as an overlap.
bool may_overlap_itself(const Layout& layout);
bool may_overlap(const Layout& a, const Layout& b, bool may_coincide = false);

// The functions below expect arguments that are in range.
Layout permuted(const Layout& layout, const Axes& order);
Layout sliced(Layout layout, size_t axis, Size start, Size length, Size step = 1);
Layout flipped(const Layout& layout, size_t axis);
Layout with_axes_moved(const Layout& layout, const Axes& from, const Axes& to);
// The diagonal becomes the last axis. `number` is its column minus its row, and may be anything.
Layout diagonal_of(const Layout& layout, size_t rows, size_t columns, Size number);
Layout selected(Layout layout, size_t axis, Size index);
Layout with_axis(Layout layout, size_t axis, Size size, Size stride);
Layout unsqueezed(const Layout& layout, size_t axis);

// The same elements in row-major order under another shape, if strides can express that.
std::optional<Layout> reshaped(const Layout& layout, const Shape& shape);

}  // namespace dy2st::frameworks
