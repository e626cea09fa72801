// Python's indices and slices, which may be known only at run time.
#pragma once

#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

// A slice of Python's, without what it leaves out.
struct Slice {
  std::optional<Size> start, stop;
  Size step = 1;
};

// Both refuse what eager rejects.
Size wrap_position(graph::Graph& graph, Size index, Size size);
Layout slice_range(graph::Graph& graph, const Layout& layout, size_t axis, const Slice& slice);

}  // namespace dy2st::frameworks::torch
