#include "kernels/flow/script.h"

#include <utility>

#include "graph/log.h"
#include "kernels/flow/blocks.h"
#include "kernels/flow/flatten.h"
#include "kernels/flow/motion.h"
#include "kernels/flow/ranges.h"
#include "kernels/flow/storage.h"

namespace dy2st::kernels::flow {
namespace {

using Kind = Statement::Kind;

std::string name(const Script& script, NodeId id) {
  const auto [kind, place] = script.places[index(id)];
  std::string text = "%" + std::to_string(index(id));
  if (kind == Place::Kind::Register) return text;
  return text + (kind == Place::Kind::Cell ? ":cell" : ":buffer") + std::to_string(place);
}

std::string print(const Script& script, const Statement& statement) {
  constexpr std::string_view kKinds[] = {"",   "call",  "",      "",     "check", "choose",
                                         "if", "endif", "while", "loop", "block", "end"};
  constexpr std::string_view kHows[] = {" copies ", " borrows ", " swaps with "};
  std::string text(kKinds[static_cast<int>(statement.kind)]);
  if (text.empty()) {
    text = name(script, statement.node) + " = ";
    text += graph::info(script.outline.graph().op(statement.node)).name;
  }
  for (const NodeId operand : statement.operands) text += " " + name(script, operand);
  if (statement.kind == Kind::Launch) {
    text += " into";
    for (const Block::Result& result : script.blocks[statement.index].results) {
      text += " " + name(script, result.node);
    }
  }
  for (const auto& [to, from, how] : statement.transfers) {
    if (script.outline.is_scalar(to)) continue;
    text += "; " + name(script, to);
    text += kHows[static_cast<int>(how)];
    text += name(script, from);
  }
  return text;
}

Script outline_improved(const graph::Graph& graph) {
  std::unique_ptr<const graph::Graph> own;
  if (std::optional<graph::Graph> folded = fold_by_ranges(graph)) {
    own = std::make_unique<graph::Graph>(std::move(*folded));
  }
  Outline outline(own ? *own : graph);
  std::optional<graph::Graph> flat = flatten_loops(outline);
  if (!flat) return {std::move(own), std::move(outline)};
  if (graph::is_logged("loops")) graph::log("loops", print(*flat));
  auto last = std::make_unique<const graph::Graph>(std::move(*flat));
  Outline last_outline(*last);
  return {std::move(last), std::move(last_outline)};
}

}  // namespace

bool has_control_flow(const graph::Graph& graph) {
  std::vector<bool> live;
  for (size_t n = 0; n < graph.size(); ++n) {
    const graph::Kind kind = graph::info(graph.op(static_cast<NodeId>(n))).kind;
    if (kind != graph::Kind::Control && kind != graph::Kind::Host) continue;
    if (live.empty()) live = graph::live_nodes(graph);
    if (live[n]) return true;
  }
  return false;
}

Script write_script(const graph::Graph& graph, fusion::Processor processor) {
  Script script = outline_improved(graph);
  add_statements(script, place_nodes(script.outline));
  assign_storage(script, processor);
  return script;
}

std::string print(const Script& script) {
  std::string text;
  size_t depth = 0;
  for (const Statement& statement : script.statements) {
    if (statement.kind == Kind::EndIf || statement.kind == Kind::While) --depth;
    text += std::string(2 * depth, ' ') + print(script, statement) + "\n";
    if (statement.kind == Kind::If || statement.kind == Kind::Loop) ++depth;
  }
  return text;
}

}  // namespace dy2st::kernels::flow
