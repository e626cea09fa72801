#include "kernels/flow/loops.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <span>
#include <unordered_map>

#include "kernels/flow/elements.h"

namespace dy2st::kernels::flow {
namespace {

using graph::Size;
using How = Transfer::How;
using Kind = Statement::Kind;

constexpr double kMostBriefStatements = 2e7;  // A few milliseconds.
constexpr size_t kMostRelays = 6;             // Each takes a register.

// With the While.
std::span<const Statement> body_of(const Script& script, int opener) {
  return std::span(script.statements).subspan(opener + 1, script.statements[opener].index - opener);
}

class Surveyor {
 public:
  Surveyor(Script& script, const Lifetimes& lifetimes, int opener)
      : script_(script),
        outline_(script.outline),
        graph_(outline_.graph()),
        lifetimes_(lifetimes),
        body_(body_of(script, opener)),
        scope_(body_.back().scope),
        facts_(script.loops[scope_]) {}

  void run() {
    facts_.count = count_of(outline_, scope_);
    estimate();
    find_steady_values();
    if (facts_.count) find_relays();
    for (const Transfer& next : body_.back().transfers) {
      if (lifetimes_.scope_of(next.from) == scope_) facts_.fresh_nexts.insert(next.from);
    }
  }

 private:
  void estimate() {
    if (!facts_.count) return;
    auto statements = static_cast<double>(body_.size());
    for (const Statement& statement : body_) {
      if (statement.kind == Kind::Loop) {
        statements += script_.loops[script_.statements[statement.index].scope].most_statements;
      }
      const bool copies = std::ranges::any_of(statement.transfers, [&](const Transfer& transfer) {
        return transfer.how != How::Swap && !outline_.is_scalar(transfer.to);
      });
      const bool is_ending =
          script_.statements[lifetimes_.closer(statement.scope) - 1].kind == Kind::End;
      if (!is_ending &&
          (copies || statement.kind == Kind::Launch || statement.kind == Kind::Call)) {
        return;
      }
    }
    const auto [least, most] = graph_.size_value(facts_.count->bind).bounds();
    facts_.most_statements =
        statements * (static_cast<double>(most) - static_cast<double>(least) + 1);
    facts_.is_brief = facts_.most_statements <= kMostBriefStatements;
  }

  int cell_of(NodeId id) const {
    const Place& place = script_.places[index(id)];
    return place.kind == Place::Kind::Cell ? place.index : -1;
  }

  void find_steady_values() {
    std::map<int, NodeId> used;
    std::set<int> moved = {-1}, changed;
    for (const Statement& statement : body_) {
      for (const NodeId operand : statement.operands) used.emplace(cell_of(operand), operand);
      for (const auto& [to, from, how] : statement.transfers) {
        if (how == How::Swap && cell_of(to) == cell_of(from)) continue;
        moved.insert(cell_of(to));
        if (how == How::Swap) moved.insert(cell_of(from));
      }
      if (statement.kind == Kind::Compute) moved.insert(cell_of(statement.node));
      if (statement.kind == Kind::Store) changed.insert(cell_of(statement.node));
      if (statement.kind != Kind::Launch) continue;
      for (const Block::Result& result : script_.blocks[statement.index].results) {
        (result.base && !result.kept ? changed : moved).insert(cell_of(result.node));
      }
    }
    for (const auto& [cell, value] : used) {
      if (!moved.contains(cell)) facts_.steady.push_back({value, changed.contains(cell)});
    }
  }

  // Follows this trip's Stores back from a value, to the first that may have written the element.
  NodeId source_of(NodeId value, Size offset) const {
    while (graph_.op(value) == Op::Update) {
      const Statement& maker = script_.statements[lifetimes_.birth(value)];
      if (maker.kind != Kind::Store || maker.scope != scope_ ||
          possibly(layout_of(graph_, value).offset == offset)) {
        break;
      }
      value = maker.operands[0];
    }
    return value;
  }

  std::optional<Relay> relay_of(const Statement& load) const {
    const auto is_fixed = [&](NodeId bind) {
      return bind == facts_.count->bind || !lifetimes_.is_made_in(bind, scope_);
    };
    if (!std::ranges::all_of(outline_.binds(load.node), is_fixed)) return std::nullopt;
    const Size offset = layout_of(graph_, load.node).offset;
    const NodeId carry = source_of(load.operands[0], offset);
    if (std::ranges::count(outline_.carries(scope_), carry) == 0) return std::nullopt;

    const Size counter = graph_.size_value(facts_.count->bind);
    const Size later = substituted(offset, counter, counter + facts_.count->step);
    const NodeId source = source_of(outline_.storage(outline_.operands(carry)[1]), later);
    if (source == carry && identical(later, offset)) return Relay{load.node, carry};
    const Statement& maker = script_.statements[lifetimes_.birth(source)];
    if (graph_.op(source) != Op::Update || maker.kind != Kind::Store || maker.scope != scope_ ||
        !identical(layout_of(graph_, source).offset, later)) {
      return std::nullopt;
    }
    return Relay{load.node, carry, maker.operands[1]};
  }

  void find_relays() {
    const auto is_loop = [](const Statement& statement) { return statement.kind == Kind::Loop; };
    if (std::ranges::any_of(body_, is_loop)) return;
    for (const Statement& statement : body_) {
      if (statement.kind != Kind::Load || facts_.relays.size() == kMostRelays) continue;
      if (const std::optional<Relay> relay = relay_of(statement)) facts_.relays.push_back(*relay);
    }
  }

  const Script& script_;
  const Outline& outline_;
  const graph::Graph& graph_;
  const Lifetimes& lifetimes_;
  const std::span<const Statement> body_;
  const int scope_;
  LoopFacts& facts_;
};

void find_results_for_driver(Script& script) {
  const std::vector<Scope>& scopes = script.outline.scopes();
  std::set<int> with_blocks = {-1};  // Loops.
  for (const Statement& statement : script.statements) {
    if (statement.kind == Kind::Launch) with_blocks.insert(scopes[statement.scope].loop);
  }
  std::set<NodeId> wanted;
  for (const Statement& statement : script.statements | std::views::reverse) {
    if ((statement.kind == Kind::Load || statement.kind == Kind::Store) &&
        !with_blocks.contains(scopes[statement.scope].loop)) {
      wanted.insert(statement.operands[0]);
    }
    if (statement.kind == Kind::Launch) {
      Block& block = script.blocks[statement.index];
      for (const Block::Result& result : block.results) {
        if (wanted.contains(result.node))
          block.bytes_for_driver += static_cast<double>(script.outline.bytes(result.node).hint());
      }
    }
    for (const Transfer& transfer : statement.transfers) {
      if (wanted.contains(transfer.to)) wanted.insert(transfer.from);
    }
  }
}

}  // namespace

std::vector<std::pair<NodeId, NodeId>> find_lodgers(const Script& script, int opener) {
  // The values that swaps connect are a set, into which memory comes from each of its origins.
  std::unordered_map<NodeId, NodeId> parents;
  const auto root = [&](NodeId id) {
    parents.emplace(id, id);
    while (parents[id] != id) id = parents[id] = parents[parents[id]];
    return id;
  };
  std::vector<NodeId> origins;
  for (const Statement& statement : body_of(script, opener)) {
    for (const auto& [to, from, how] : statement.transfers) {
      if (how == How::Swap) {
        const NodeId joined = root(from);
        parents[root(to)] = joined;
      } else {
        origins.push_back(to);
      }
    }
    if (statement.kind == Kind::Compute) origins.push_back(statement.node);
    if (statement.kind != Kind::Launch) continue;
    for (const Block::Result& result : script.blocks[statement.index].results) {
      if (!result.base) origins.push_back(result.node);
    }
  }
  std::unordered_map<NodeId, std::optional<NodeId>> sole_carries;  // By root.
  for (const Transfer& first : script.statements[opener].transfers) {
    const auto [entry, is_new] = sole_carries.emplace(root(first.to), first.to);
    if (!is_new) entry->second.reset();
  }
  for (const NodeId origin : origins) sole_carries.erase(root(origin));

  std::vector<std::pair<NodeId, NodeId>> lodgers;
  for (const auto& [id, parent] : parents) {
    const auto carry = sole_carries.find(root(id));
    if (carry != sole_carries.end() && carry->second) lodgers.emplace_back(id, *carry->second);
  }
  return lodgers;
}

void survey_loops(Script& script, const Lifetimes& lifetimes) {
  script.loops.resize(script.outline.scopes().size());
  for (auto s = static_cast<int>(script.statements.size()); s-- > 0;) {  // Inner ones first.
    if (script.statements[s].kind == Kind::Loop) Surveyor(script, lifetimes, s).run();
  }
  find_results_for_driver(script);
}

}  // namespace dy2st::kernels::flow
