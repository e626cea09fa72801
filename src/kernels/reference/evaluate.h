// The oracle for every back end: one node and one element at a time, with sums in long double.
#pragma once

#include "graph/graph.h"

namespace dy2st::kernels::reference {

// Takes its buffers as Plan::run does, and like it returns false, having written nothing, when a
// Check fails.
[[nodiscard]] bool evaluate(const graph::Graph& graph, void* const* buffers);

}  // namespace dy2st::kernels::reference
