#include "kernels/flow/watches.h"

#include <utility>

#include "kernels/flow/rewriter.h"

namespace dy2st::kernels::flow {

using graph::Op;

bool has_watches(const graph::Graph& graph) {
  for (size_t n = 0; n < graph.size(); ++n) {
    if (graph.op(static_cast<NodeId>(n)) == Op::Watch) return true;
  }
  return false;
}

graph::Graph check_watches(const graph::Graph& graph) {
  const std::vector<bool> is_live = live_nodes(graph);
  Rewriter rewriter(graph);
  for (size_t n = 0; n < graph.size(); ++n) {
    const auto id = static_cast<NodeId>(n);
    if (!is_live[n]) continue;
    if (graph.op(id) == Op::Watch) {
      rewriter.add_check(rewriter[graph.inputs(id)[1]].id);
    } else {
      rewriter.copy(id);
    }
  }
  return std::move(rewriter).finish();
}

}  // namespace dy2st::kernels::flow
