#include "kernels/flow/lifetimes.h"

#include <algorithm>
#include <climits>
#include <set>

#include "kernels/flow/premises.h"

namespace dy2st::kernels::flow {

using Kind = Statement::Kind;

Lifetimes::Lifetimes(const Script& script)
    : script_(script),
      values_(script.outline.graph().size()),
      spans_(script.outline.scopes().size()) {
  std::set<int> overwritten;
  for (const Statement& statement : script.statements) {
    if (statement.kind != Kind::End) continue;
    for (const graph::Output& output : script.outputs(statement)) {
      if (output.overwrites >= 0) overwritten.insert(output.overwrites);
    }
  }
  spans_[0].closer = static_cast<int>(script.statements.size());

  for (int s = 0; s < std::ssize(script.statements); ++s) {
    const Statement& statement = script.statements[s];
    const auto make = [&](NodeId id, int scope) {
      values_[index(id)].birth = s;
      values_[index(id)].scope = scope;
    };
    for (size_t i = 0; i < statement.operands.size(); ++i) {
      const Guard guard = i == 0 ? std::nullopt : guard_of(statement, i - 1);
      values_[index(statement.operands[i])].uses.push_back({s, guard});
    }
    if (statement.makes_node()) {
      make(statement.node, statement.scope);
    } else if (statement.kind == Kind::Launch) {
      for (const Block::Result& result : script.blocks[statement.index].results) {
        make(result.node, statement.scope);
      }
    } else if (statement.kind == Kind::If || statement.kind == Kind::Loop) {
      const int inner = script.statements[statement.index].scope;
      spans_[inner] = {s, statement.index};
      for (const Transfer& transfer : statement.transfers) make(transfer.to, inner);
    } else if (statement.kind == Kind::End) {
      if (!spans_[statement.scope].exit) spans_[statement.scope].exit = s;
      add_kept_inputs(s, {overwritten.begin(), overwritten.end()});
    }
  }
}

// An end that does not overwrite an input needs it as it was.
void Lifetimes::add_kept_inputs(int end, const std::vector<int>& overwritten) {
  const graph::Graph& graph = script_.outline.graph();
  std::vector<bool> is_replaced(overwritten.empty() ? 0 : graph.parameters.size());
  for (const graph::Output& output : script_.outputs(script_.statements[end])) {
    if (output.overwrites >= 0) is_replaced[output.overwrites] = true;
  }
  for (const int input : overwritten) {
    const NodeId id = graph.parameters[input];
    if (is_replaced[input] || script_.outline.is_scalar(id)) continue;
    values_[index(id)].uses.push_back({end});
  }
}

Lifetimes::Guard Lifetimes::guard_of(const Statement& statement, size_t transfer) {
  if (statement.kind != Kind::Choose && statement.kind != Kind::While) return std::nullopt;
  return std::pair(statement.operands[0], statement.kind == Kind::While || transfer == 0);
}

bool Lifetimes::is_made_in(NodeId value, int s) const {
  return script_.outline.contains(s, scope(scope_of(value)).first_region);
}

int Lifetimes::death(NodeId value) const {
  const Value& own = values_[index(value)];
  const bool is_carry = script_.outline.graph().op(value) == Op::Carry;
  int last = is_carry ? spans_[own.scope].closer : own.birth;
  if (own.uses.empty()) return last;
  last = std::max(last, own.uses.back().statement);
  for (int loop = scope(script_.statements[last].scope).loop; loop > 0 && !is_made_in(value, loop);
       loop = scope(scope(loop).parent).loop) {
    last = spans_[loop].closer;
  }
  return last;
}

bool Lifetimes::is_last_use(NodeId value, int statement, const Guard& guard) const {
  const int home = script_.statements[statement].scope;
  if (scope(home).loop > 0 && !is_made_in(value, scope(home).loop)) return false;
  Premises premises(script_.outline);
  premises.enter(home);
  if (guard) premises.assume(guard->first, guard->second);

  // Nothing is reached past an Exit, or past the end of a loop that is sure to make it anew.
  int horizon = INT_MAX;
  for (int s = home; s > 0; s = scope(s).parent) {
    if (spans_[s].exit >= statement) horizon = std::min(horizon, *spans_[s].exit);
    const bool repeats = scope(s).loop == s && is_made_in(value, s) &&
                         premises.value_of(script_.outline.operands(scope(s).opener)[0]) == true;
    if (repeats) horizon = std::min(horizon, spans_[s].closer);
  }
  const std::vector<Use>& uses = values_[index(value)].uses;
  for (auto use = std::ranges::upper_bound(uses, statement, {}, &Use::statement);
       use != uses.end() && use->statement <= horizon; ++use) {
    if (use->guard && premises.value_of(use->guard->first) == !use->guard->second) continue;
    if (!premises.rules_out(script_.statements[use->statement].scope)) return false;
  }
  return true;
}

std::optional<int> Lifetimes::escapes(NodeId value) const {
  const Value& own = values_[index(value)];
  std::optional<int> opener;
  if (own.uses.empty()) return opener;
  for (int s = own.scope; spans_[s].closer < own.uses.back().statement; s = scope(s).parent) {
    opener = spans_[s].opener;
  }
  return opener;
}

}  // namespace dy2st::kernels::flow
