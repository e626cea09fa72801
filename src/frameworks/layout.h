// Stride arithmetic. Strides and offsets count elements, and no stride is negative.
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

inline Shape shape_of(Value x) { return {x.shape().begin(), x.shape().end()}; }
Axes axis_range(size_t first, size_t end);

// The axes from the largest stride to the smallest.
Axes memory_order(const Layout& layout);

// How many elements lie from the first to the last, gaps included.
Size extent(const Layout& layout);

// Whether the elements fill a block of memory, with the axes nested in `order`, outermost first.
bool is_dense_in(const Layout& layout, const Axes& order);
bool is_dense(const Layout& layout);

// Both err on the side of true. `a` and `b` lie in one storage.
bool may_overlap_itself(const Layout& layout);
bool may_overlap(const Layout& a, const Layout& b);
bool has_same_elements(const Layout& a, const Layout& b);

// The functions below expect arguments that are in range.
Layout permuted(const Layout& layout, const Axes& order);
Layout sliced(Layout layout, size_t axis, Size start, Size length, Size step = 1);
Layout selected(Layout layout, size_t axis, Size index);
Layout with_axis(Layout layout, size_t axis, Size size, Size stride);
Layout unsqueezed(const Layout& layout, size_t axis);

// The same elements in row-major order under another shape, if strides can express that.
std::optional<Layout> reshaped(const Layout& layout, const Shape& shape);

}  // namespace dy2st::frameworks
