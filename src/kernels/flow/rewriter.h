// Copies a graph node by node, for the passes that replace or drop some of its nodes.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/builder.h"

namespace dy2st::kernels::flow {

using graph::NodeId;

void add_effect(graph::Graph& graph, graph::Op op, NodeId operand);  // A Check or a settled Watch.

NodeId without_views(const graph::Graph& graph, NodeId id);

class Rewriter {
 public:
  explicit Rewriter(const graph::Graph& source);  // Copies its parameters.

  graph::Graph& graph() { return graph_; }
  graph::Value operator[](NodeId id) { return {&graph_, copies_[index(id)].value()}; }
  bool has(NodeId id) const { return copies_[index(id)].has_value(); }
  void replace(NodeId id, NodeId by) { copies_[index(id)] = by; }

  // In the source's order. A While leaves out the Carries that were not copied.
  NodeId copy(NodeId id) { return copy(id, source_.inputs(id)); }
  NodeId copy(NodeId id, std::span<const NodeId> operands);  // With these of the source for inputs.

  graph::Graph finish() &&;  // Copies the outputs.

 private:
  const graph::Graph& source_;
  graph::Graph graph_;
  std::vector<std::optional<NodeId>> copies_;
};

}  // namespace dy2st::kernels::flow
