// The oracle for every back end: one node and one element at a time, with sums in long double.
#pragma once

#include "graph/graph.h"
#include "kernels/plan.h"

namespace dy2st::kernels::reference {

// Does what Plan::run does, and like it returns false, having written nothing, when a Check fails.
// It asks the host at every Poll. Throws InternalError for a graph that breaks its contract in this
// run: a symbol outside its bounds, a view outside its source, or the use of an unspecified value.
[[nodiscard]] bool evaluate(const graph::Graph& graph, const Run& run);
[[nodiscard]] inline bool evaluate(const graph::Graph& graph, void* const* buffers) {
  return evaluate(graph, Run{buffers});
}

}  // namespace dy2st::kernels::reference
