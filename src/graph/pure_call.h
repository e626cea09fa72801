// Calls that have no effects.
#pragma once

#include "graph/builder.h"

namespace dy2st::graph {

// As `call`, but it is made only if one of its results is needed.
Value pure_call(Graph& graph, size_t number, std::span<const Value> operands);

// Its serial is negative.
inline bool is_pure_call(const Graph& graph, NodeId call) { return graph.attrs(call)[1] < 0; }

}  // namespace dy2st::graph
