#include "kernels/flow/premises.h"

#include <algorithm>

namespace dy2st::kernels::flow {

std::optional<NodeId> Premises::condition_of(int scope) const {
  const Scope& own = outline_.scopes()[scope];
  return own.loop == scope ? std::nullopt : std::optional(outline_.operands(own.opener)[0]);
}

void Premises::enter(int scope) {
  for (; scope > 0; scope = outline_.scopes()[scope].parent) {
    if (const std::optional<NodeId> condition = condition_of(scope)) assume(*condition, true);
  }
}

bool Premises::rules_out(int scope) const {
  for (; scope > 0; scope = outline_.scopes()[scope].parent) {
    const std::optional<NodeId> condition = condition_of(scope);
    if (condition && value_of(*condition) == false) return true;
  }
  return false;
}

bool Premises::has_run(NodeId id) const {
  for (int scope = outline_.regions()[outline_.region(id)].scope; scope > 0;
       scope = outline_.scopes()[scope].parent) {
    const std::optional<NodeId> condition = condition_of(scope);
    if (condition && value_of(*condition) != true) return false;
  }
  return true;
}

void Premises::assume(NodeId condition, bool value, int depth) {
  known_.emplace_back(condition, value);
  const Op op = outline_.graph().op(condition);
  if (depth == 0 || (op != Op::Not && op != (value ? Op::And : Op::Or))) return;
  for (const NodeId operand : outline_.operands(condition)) {
    assume(operand, op == Op::Not ? !value : value, depth - 1);
  }
}

std::optional<bool> Premises::value_of(NodeId condition, int depth) const {
  const auto found = std::ranges::find(known_, condition, &std::pair<NodeId, bool>::first);
  if (found != known_.end()) return found->second;
  const Op op = outline_.graph().op(condition);
  if (op == Op::Constant) return outline_.graph().constant(condition).bits != 0;
  if (depth == 0) return std::nullopt;
  const auto operand = [&](size_t i) {
    return value_of(outline_.operands(condition)[i], depth - 1);
  };
  switch (op) {
    case Op::Not: {
      const std::optional<bool> value = operand(0);
      return value ? std::optional(!*value) : std::nullopt;
    }
    case Op::And:
    case Op::Or: {
      const std::optional<bool> a = operand(0), b = operand(1);
      if (a == (op == Op::Or) || b == (op == Op::Or)) return op == Op::Or;
      return a && b ? a : std::nullopt;
    }
    case Op::Cond:
    case Op::Where: {
      const std::optional<bool> picks_first = operand(0);
      return picks_first ? operand(*picks_first ? 1 : 2) : std::nullopt;
    }
    default: return std::nullopt;
  }
}

}  // namespace dy2st::kernels::flow
