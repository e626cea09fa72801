#include "kernels/flow/ending.h"

#include <algorithm>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "kernels/flow/watches.h"

namespace dy2st::kernels::flow {
namespace {

using Kind = Statement::Kind;

// The values whose memory another name may share.
std::unordered_set<NodeId> shared_values(const Script& script) {
  std::unordered_set<NodeId> shared;
  for (const Statement& statement : script.statements) {
    for (const auto& [to, from, how] : statement.transfers) shared.insert({to, from});
    if (statement.kind == Kind::Call)
      shared.insert(statement.operands.begin(), statement.operands.end());
  }
  return shared;
}

}  // namespace

std::vector<Replacement> final_replacements(const Script& script, int launch) {
  const Outline& outline = script.outline;
  const graph::Graph& graph = outline.graph();
  const Statement& end = script.statements.back();
  const auto later = std::span(script.statements).subspan(launch + 1);
  const auto cannot_fail = [&](const Statement& statement) {
    return &statement == &end || statement.kind == Kind::Load ||
           (statement.kind == Kind::Compute && outline.role(statement.node) == Role::Scalar);
  };
  if (!std::ranges::all_of(later, cannot_fail) || has_watches(graph)) return {};

  // To keep such an output from being overwritten, the end would need memory.
  const std::unordered_set<NodeId> shared = shared_values(script);
  const auto may_be_borrowed = [&](NodeId id) {
    return !outline.is_scalar(id) &&
           (shared.contains(id) || graph.op(id) == Op::Input || graph.op(id) == Op::Result);
  };
  if (std::ranges::any_of(end.operands, may_be_borrowed)) return {};

  std::unordered_map<NodeId, int> later_reads;
  for (const Statement& statement : later) {
    for (const NodeId operand : statement.operands) ++later_reads[operand];
  }
  const Block& block = script.blocks[script.statements[launch].index];
  std::unordered_map<NodeId, int> results, arguments;
  for (int r = 0; r < std::ssize(block.results); ++r) results[block.results[r].node] = r;
  for (int a = 0; a < std::ssize(block.arguments); ++a) arguments[block.arguments[a]] = a;

  std::vector<Replacement> found;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    if (graph.outputs[i].overwrites < 0) continue;
    const NodeId id = end.operands[i], input = graph.parameters[graph.outputs[i].overwrites];
    if (results.contains(id) && later_reads[id] == 1 && !outline.is_scalar(id) &&
        arguments.contains(input) && !shared.contains(input) && !later_reads.contains(input) &&
        identical(outline.bytes(id), outline.bytes(input))) {
      found.push_back({results[id], arguments[input]});
    }
  }
  return found;
}

}  // namespace dy2st::kernels::flow
