// Rids a graph of its Watch nodes.
#pragma once

#include "graph/graph.h"

namespace dy2st::kernels::flow {

bool has_watches(const graph::Graph& graph);

// Each becomes a Check of its condition.
graph::Graph check_watches(const graph::Graph& graph);

}  // namespace dy2st::kernels::flow
