// Sees to it that fusion computes every element of each watched result.
#pragma once

#include "graph/graph.h"

namespace dy2st::kernels::flow {

// For a graph without control flow, whose Watches are settled. Adds a Check that always passes for
// each part of a watched result that its outputs and checks may not need. Most graphs get none.
void cover_watched(graph::Graph& graph);

}  // namespace dy2st::kernels::flow
