#include "graph/flow.h"

#include <algorithm>

#include "graph/complex.h"
#include "graph/rules.h"
#include "graph/sizes/tables.h"

namespace dy2st::graph {
namespace {

auto& innermost_loop(auto& scopes, const Graph& graph) {
  const auto loop = std::find_if(scopes.rbegin(), scopes.rend(), [&](const auto& scope) {
    return graph.op(scope.marker.id) == Op::Loop;
  });
  require(loop != scopes.rend(), "no loop is open");
  return *loop;
}

}  // namespace

Value cond(Value condition, Value a, Value b, const Shape& shape) {
  if (is_complex(a.dtype())) {
    return on_parts([&](Value x, Value y) { return cond(condition, x, y, shape); }, a, b);
  }
  Graph& graph = *condition.graph;
  const std::optional<Scalar> known = as_constant(condition);
  const Value picked = known && known->bits == 0 ? b : a;
  if ((known || a.id == b.id) && identical(picked.shape(), shape)) return picked;
  const NodeId inputs[] = {condition.id, a.id, b.id};
  return emit(graph, {Op::Cond, inputs, {}, a.dtype(), shape});
}

Value Flow::mark(Op op, std::span<const NodeId> inputs, bool has_serial) {
  const int64_t serial[] = {static_cast<int64_t>(graph_.size())};
  return emit(graph_, {op, inputs, std::span(serial, has_serial ? 1 : 0), DType::Bool});
}

void Flow::open(Value marker) { scopes_.push_back({marker, now(), symbolic::local_lemma_count()}); }

Flow::Scope Flow::close(Op op, std::span<const NodeId> inputs, bool is_abandoned) {
  mark(op, inputs, is_abandoned);
  Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  graph_.forget_since(scope.marker.id);
  symbolic::forget_local_lemmas(scope.known_facts);
  return scope;
}

void Flow::open_if(Value condition) { open(mark(Op::If, {&condition.id, 1}, true)); }

Flow::Scope Flow::end_if() {
  require(!scopes_.empty(), "no If is open");
  return close(Op::EndIf, {&scopes_.back().marker.id, 1});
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

void Flow::open_loop() { open(mark(Op::Loop, {}, true)); }

Value Flow::carry_in(Scope& loop, Value first, const Shape& shape) {
  if (is_complex(first.dtype())) {
    return on_parts([&](Value part) { return carry_in(loop, part, shape); }, first);
  }
  const NodeId inputs[] = {loop.marker.id, first.id};
  const int64_t serial[] = {static_cast<int64_t>(graph_.size())};
  return emit(graph_, {Op::Carry, inputs, serial, first.dtype(), shape});
}

Value Flow::carry(Value first, const Shape& shape) {
  return carry_in(innermost_loop(scopes_, graph_), first, shape);
}

void Flow::set_next(Value carry, Value next) {
  if (is_complex(carry.dtype())) {
    set_next(real_part(carry), real_part(next));
    return set_next(imaginary_part(carry), imaginary_part(next));
  }
  if (graph_.op(carry.id) != Op::Carry) return;  // An empty one is a Constant.
  const auto loop = std::ranges::find(scopes_, graph_.inputs(carry.id)[0],
                                      [](const Scope& scope) { return scope.marker.id; });
  require(loop != scopes_.end(), "the loop of a Carry is closed");
  loop->nexts.push_back({now(), carry.id, next.id});
}

Value Flow::poll() {
  return mark(Op::Poll, {&innermost_loop(scopes_, graph_).marker.id, 1}, false);
}

void Flow::close_loop(Value again) {
  require(!scopes_.empty(), "no loop is open");
  Scope& loop = scopes_.back();
  for (const auto& [variable, carried] : loop.changes) {
    std::vector<Version>& all = versions(variable);
    if (all.back().value.id != carried.id) {
      set_next(carried, all.back().value);
    } else if (graph_.op(carried.id) == Op::Carry) {
      // The loop only read it, so its later readers do not need the loop.
      all.push_back({now(), {&graph_, graph_.inputs(carried.id)[1]}});
    }
  }
  std::vector<NodeId> inputs = {loop.marker.id, again.id};
  for (const Next& next : loop.nexts) inputs.insert(inputs.end(), {next.carry, next.value});
  close(Op::While, inputs);
}

void Flow::abandon(size_t depth) {
  if (depth >= scopes_.size()) return;
  const auto undo = [opened = scopes_[depth].opened](auto& history) {
    while (!history.empty() && history.back().since >= opened) history.pop_back();
  };
  for (std::vector<Version>& all : variables_) undo(all);
  for (Scope& scope : scopes_) undo(scope.nexts);
  while (scopes_.size() > depth) {
    const NodeId inputs[] = {scopes_.back().marker.id, reached({}).id};
    const bool ends_loop = is_loop(scopes_.back());
    close(ends_loop ? Op::While : Op::EndIf, std::span(inputs, ends_loop ? 2 : 1), true);
  }
}

std::vector<Value> Flow::path() const {
  std::vector<Value> conditions;
  for (const Scope& scope : scopes_) {
    if (!is_loop(scope)) conditions.push_back({&graph_, graph_.inputs(scope.marker.id)[0]});
  }
  return conditions;
}

Value Flow::reached(std::span<const Value> path) const {
  Value all = constant(graph_, {DType::Bool, 1});
  for (const Value condition : path) all = all & condition;
  return all;
}

size_t Flow::exit() {
  const int64_t position[] = {std::ssize(graph_.exits)};
  graph_.add(Op::Exit, DType::Bool, {}, {}, position);
  graph_.exits.emplace_back();
  return position[0];
}

std::vector<Flow::Version>& Flow::versions(Variable variable) {
  std::vector<Version>& all = variables_[static_cast<size_t>(variable)];
  require(!all.empty(), "a variable was declared in an abandoned scope");
  return all;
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
  const Value before = bring_into(scopes_.size(), variable);
  require(value.dtype() == before.dtype(), "a variable changes its dtype");
  value = relabel(value, before.shape());
  versions(variable).push_back({now(), value});
}

std::optional<Value> Flow::value_at(Moment moment, Variable variable) const {
  const std::vector<Version>& all = variables_[static_cast<size_t>(variable)];
  const auto later = std::ranges::upper_bound(all, moment, {}, &Version::since);
  return later == all.begin() ? std::nullopt : std::optional(later[-1].value);
}

}  // namespace dy2st::graph
