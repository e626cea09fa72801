// Turns Watch nodes into Checks, or into marks on the results that have to be computed.
#pragma once

#include "graph/graph.h"
#include "kernels/plan.h"

namespace dy2st::kernels::flow {

bool has_watches(const graph::Graph& graph);

// Each becomes a Check of its condition, unless the flags are to be used and can tell of it. It
// then has its result in place of its condition too, and only says that all of that is computed.
graph::Graph settle_watches(const graph::Graph& graph, Watching watching);

}  // namespace dy2st::kernels::flow
