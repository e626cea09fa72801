#include "kernels/flow/watches.h"

#include <algorithm>
#include <utility>

#include "kernels/flow/rewriter.h"

namespace dy2st::kernels::flow {
namespace {

using graph::Kind;
using graph::Op;

// What a Watch needs computed in place of its condition. There is none if its operation has been
// folded away, or may yet be.
std::optional<NodeId> arithmetic_of(const graph::Graph& graph, NodeId watch) {
  const NodeId id = without_views(graph, graph.inputs(watch)[0]);
  const Kind kind = graph::info(graph.op(id)).kind;
  const bool computes = (kind == Kind::Pointwise && graph.op(id) != Op::Where) ||
                        kind == Kind::Reduce || kind == Kind::Scan || kind == Kind::Product;
  const auto is_constant = [&](NodeId input) { return graph.op(input) == Op::Constant; };
  if (!computes || std::ranges::all_of(graph.inputs(id), is_constant)) return std::nullopt;
  return id;
}

}  // namespace

bool has_watches(const graph::Graph& graph) {
  for (size_t n = 0; n < graph.size(); ++n) {
    if (graph.op(static_cast<NodeId>(n)) == Op::Watch) return true;
  }
  return false;
}

graph::Graph settle_watches(const graph::Graph& graph, Watching watching) {
  const auto watched = [&](NodeId watch) {
    return watching == Watching::ByFlags ? arithmetic_of(graph, watch) : std::nullopt;
  };
  // Most of the nodes are conditions that will not be needed.
  std::vector<bool> is_kept = live_nodes(graph), is_read(graph.size());
  for (const graph::Output& output : graph.outputs) is_read[index(output.node)] = true;
  for (const std::vector<graph::Output>& outputs : graph.exits) {
    for (const graph::Output& output : outputs) is_read[index(output.node)] = true;
  }
  for (size_t n = graph.size(); n-- > 0;) {
    const auto id = static_cast<NodeId>(n);
    const Kind kind = graph::info(graph.op(id)).kind;
    if (kind != Kind::Effect && kind != Kind::Host && kind != Kind::Control && !is_read[n]) {
      is_kept[n] = false;
    }
    if (!is_kept[n]) continue;
    if (graph.op(id) == Op::Watch) {
      is_read[index(watched(id).value_or(graph.inputs(id)[1]))] = true;
      continue;
    }
    for (const NodeId input : graph.inputs(id)) is_read[index(input)] = true;
  }

  Rewriter rewriter(graph);
  for (size_t n = 0; n < graph.size(); ++n) {
    const auto id = static_cast<NodeId>(n);
    if (!is_kept[n]) continue;
    if (graph.op(id) != Op::Watch) {
      rewriter.copy(id);
    } else if (const std::optional<NodeId> result = watched(id)) {
      add_effect(rewriter.graph(), Op::Watch, rewriter[*result].id);
    } else {
      add_effect(rewriter.graph(), Op::Check, rewriter[graph.inputs(id)[1]].id);
    }
  }
  return std::move(rewriter).finish();
}

}  // namespace dy2st::kernels::flow
