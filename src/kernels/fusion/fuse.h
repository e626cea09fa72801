// From a graph to fused steps, for any back end.
#pragma once

#include "graph/graph.h"
#include "kernels/fusion/program.h"

namespace dy2st::kernels::fusion {

Program fuse(const graph::Graph& graph, Processor processor = Processor::Cpu);

}  // namespace dy2st::kernels::fusion
