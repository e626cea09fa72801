// Rewrites the products that have no kernel or library on a GPU into primitives that do.
#pragma once

#include "graph/graph.h"

namespace dy2st::kernels::cuda {

graph::Graph expand_products(const graph::Graph& graph);

// Some nodes take far more time or memory here than in a library, but only if they are large. It is
// better not to compile one whose burden is over the limit. Most have none.
constexpr int64_t kMostBurden = 1 << 26;
graph::Size burden_of(const graph::Graph& graph, graph::NodeId id);

}  // namespace dy2st::kernels::cuda
