// Indices, slices and shapes as programs give them, which may be known only at run time.
#pragma once

#include "frameworks/demands.h"

namespace dy2st::frameworks {

// A slice of Python's, without what it leaves out.
struct Slice {
  std::optional<Size> start, stop;
  Size step = 1;
};

// Each refuses what eager rejects.
Size wrap_position(graph::Graph& graph, Size index, Size size);
Layout slice_range(graph::Graph& graph, const Layout& layout, size_t axis, const Slice& slice);
// The same, but the step may be negative.
Layout slice_either_way(graph::Graph& graph, const Layout& layout, size_t axis, const Slice& slice);

// Fills in the size given as -1, if any, so that there are `count` elements.
Shape inferred_shape(Shape shape, Size count);

}  // namespace dy2st::frameworks
