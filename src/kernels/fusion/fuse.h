// From a graph to fused steps, for any back end.
#pragma once

#include "graph/graph.h"
#include "kernels/fusion/program.h"

namespace dy2st::kernels::fusion {

Program fuse(const graph::Graph& graph);

}  // namespace dy2st::kernels::fusion
