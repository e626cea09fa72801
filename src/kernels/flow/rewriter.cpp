#include "kernels/flow/rewriter.h"

#include <utility>

namespace dy2st::kernels::flow {

using graph::Op;

void add_effect(graph::Graph& graph, Op op, NodeId operand) {
  const std::vector<NodeId> inputs(graph::info(op).arity, operand);
  graph.add(op, graph::DType::Bool, {}, inputs);
}

NodeId without_views(const graph::Graph& graph, NodeId id) {
  while (graph.op(id) == Op::View || graph.op(id) == Op::Reshape) id = graph.inputs(id)[0];
  return id;
}

Rewriter::Rewriter(const graph::Graph& source) : source_(source), copies_(source.size()) {
  for (const NodeId id : source.parameters) graph_.parameters.push_back(copy(id));
}

NodeId Rewriter::copy(NodeId id, std::span<const NodeId> operands) {
  const Op op = source_.op(id);
  std::vector<NodeId> inputs;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (op == Op::While && i >= 2 && !copies_[index(operands[i - i % 2])]) continue;
    inputs.push_back((*this)[operands[i]].id);
  }
  const NodeId made =
      graph_.add(op, source_.dtype(id), source_.shape(id), inputs, source_.attrs(id));
  if (op == Op::EndIf || op == Op::While) graph_.forget_since(inputs[0]);
  replace(id, made);
  return made;
}

graph::Graph Rewriter::finish() && {
  graph_.outputs = source_.outputs;
  graph_.exits = source_.exits;
  // Those of an Exit that was dropped name nothing.
  const auto rename = [&](std::vector<graph::Output>& outputs) {
    std::erase_if(outputs, [&](const graph::Output& one) { return !copies_[index(one.node)]; });
    for (graph::Output& output : outputs) output.node = (*this)[output.node].id;
  };
  rename(graph_.outputs);
  for (std::vector<graph::Output>& outputs : graph_.exits) rename(outputs);
  return std::move(graph_);
}

}  // namespace dy2st::kernels::flow
