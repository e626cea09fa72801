#include "graph/flow.h"

#include <algorithm>
#include <ranges>

#include "graph/rules.h"

namespace dy2st::graph {
namespace {

Shape shape_of(Value x) { return {x.shape().begin(), x.shape().end()}; }

}  // namespace

Value cond(Value condition, Value a, Value b, const Shape& shape) {
  Graph& graph = *condition.graph;
  const auto has_shape = [&](Value x) {
    return std::ranges::equal(x.shape(), shape, {}, &Size::bits, &Size::bits);
  };
  const std::optional<Scalar> known = as_constant(condition);
  const Value picked = known && known->bits == 0 ? b : a;
  if ((known || a.id == b.id) && has_shape(picked)) return picked;
  const NodeId inputs[] = {condition.id, a.id, b.id};
  return emit(graph, {Op::Cond, inputs, {}, a.dtype(), shape});
}

Value Flow::mark(Op op, std::span<const NodeId> inputs, bool has_serial) {
  const int64_t serial[] = {static_cast<int64_t>(graph_.size())};
  return {&graph_, graph_.add(op, DType::Bool, {}, inputs, std::span(serial, has_serial ? 1 : 0))};
}

void Flow::open_if(Value condition) {
  scopes_.push_back({mark(Op::If, {&condition.id, 1}, true), now()});
}

Flow::Scope Flow::end_if() {
  Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  mark(Op::EndIf, {&scope.marker.id, 1}, false);
  graph_.forget_since(scope.marker.id);
  return scope;
}

void Flow::close_if() {
  const Scope scope = end_if();
  const Value condition{&graph_, graph_.inputs(scope.marker.id)[0]};
  for (const auto& [variable, before] : scope.changes) {
    std::vector<Version>& all = versions(variable);
    all.push_back({now(), cond(condition, all.back().value, before)});
  }
}

void Flow::close_dead_end() {
  for (const auto& [variable, before] : end_if().changes) {
    versions(variable).push_back({now(), before});
  }
}

void Flow::open_loop() { scopes_.push_back({mark(Op::Loop, {}, true), now()}); }

Value Flow::carry_in(Scope& loop, Value first, const Shape& shape) {
  const NodeId inputs[] = {loop.marker.id, first.id};
  const int64_t serial[] = {static_cast<int64_t>(graph_.size())};
  return emit(graph_, {Op::Carry, inputs, serial, first.dtype(), shape});
}

Value Flow::carry(Value first, const Shape& shape) {
  return carry_in(scopes_.back(), first, shape);
}

void Flow::set_next(Value carry, Value next) {
  if (graph_.op(carry.id) != Op::Carry) return;  // An empty one is a Constant.
  const NodeId loop = graph_.inputs(carry.id)[0];
  std::vector<NodeId>& nexts =
      std::ranges::find(scopes_, loop, [](const Scope& scope) { return scope.marker.id; })->nexts;
  nexts.insert(nexts.end(), {carry.id, next.id});
}

Value Flow::poll() {
  const auto loop =
      std::ranges::find_if(scopes_ | std::views::reverse, [&](const Scope& s) { return is_loop(s); });
  return mark(Op::Poll, {&loop->marker.id, 1}, false);
}

void Flow::close_loop(Value again) {
  for (const auto& [variable, carried] : scopes_.back().changes) {
    const Value last = versions(variable).back().value;
    if (last.id != carried.id) set_next(carried, last);
  }
  Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  scope.nexts.insert(scope.nexts.begin(), {scope.marker.id, again.id});
  mark(Op::While, scope.nexts, false);
  graph_.forget_since(scope.marker.id);
}

size_t Flow::exit() {
  const int64_t position[] = {std::ssize(graph_.exits)};
  graph_.add(Op::Exit, DType::Bool, {}, {}, position);
  graph_.exits.emplace_back();
  return position[0];
}

std::vector<Flow::Version>& Flow::versions(Variable variable) {
  return variables_[static_cast<size_t>(variable)];
}

Flow::Variable Flow::declare(Value value, bool is_old) {
  variables_.push_back({{is_old ? 0 : now(), value}});
  return static_cast<Variable>(variables_.size() - 1);
}

// Whether a loop sets a variable is not known yet, so each one that is newer than it carries it.
Value Flow::bring_into(size_t depth, Variable variable) {
  std::vector<Version>& all = versions(variable);
  for (Scope& scope : std::span(scopes_).first(depth)) {
    const auto [since, value] = all.back();
    if (since >= scope.opened) continue;
    if (is_loop(scope)) all.push_back({scope.opened, carry_in(scope, value, shape_of(value))});
    scope.changes.push_back({variable, all.back().value});
  }
  return all.back().value;
}

Value Flow::get(Variable variable) {
  size_t depth = scopes_.size();
  while (depth > 0 && !is_loop(scopes_[depth - 1])) --depth;
  return bring_into(depth, variable);
}

void Flow::set(Variable variable, Value value) {
  bring_into(scopes_.size(), variable);
  versions(variable).push_back({now(), value});
}

std::optional<Value> Flow::value_at(Moment moment, Variable variable) const {
  const std::vector<Version>& all = variables_[static_cast<size_t>(variable)];
  const auto later = std::ranges::upper_bound(all, moment, {}, &Version::since);
  return later == all.begin() ? std::nullopt : std::optional(later[-1].value);
}

}  // namespace dy2st::graph
