#include "kernels/flow/trip.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>
#include <utility>

#include "kernels/flow/elements.h"
#include "kernels/flow/premises.h"
#include "kernels/fusion/survey.h"

namespace dy2st::kernels::flow {

using graph::DType;
using graph::IndexMap;
using graph::Size;
using graph::Value;

constexpr int kPlainCost = 3;  // A float operation of more is likely to have a domain.

Trip::Trip(const Outline& outline, Rewriter& rewriter, int loop, std::optional<Lanes> lanes,
           bool may_speculate)
    : outline_(outline),
      source_(outline.graph()),
      rewriter_(rewriter),
      loop_(loop),
      lanes_(lanes),
      may_speculate_(may_speculate) {
  if (!lanes) return;
  const Value first = as_value(rewriter.graph(), lanes->first);
  values_[lanes->counter] = iota(rewriter.graph(), {lanes->count}, 0) + spread(first);
}

bool Trip::follow(std::span<const NodeId> nodes) {
  has_checks_ = std::ranges::any_of(nodes, [&](NodeId id) { return source_.op(id) == Op::Check; });
  return std::ranges::all_of(nodes, [&](NodeId id) { return visit(id); }) && paths_.empty();
}

bool Trip::visit(NodeId id) {
  const Op op = source_.op(id);
  if (op == Op::EndIf) return paths_.pop_back(), true;
  if (op == Op::Bind) return lanes_ && outline_.operands(id)[0] == lanes_->counter;
  if (op != Op::If && op != Op::Check) {
    return outline_.is_scalar(id) ? visit_scalar(id) : visit_tensor(id);
  }
  const std::optional<Value> condition = value_of(outline_.operands(id)[0]);
  if (!condition) return false;
  if (op == Op::If) {
    paths_.push_back(paths_.empty() ? *condition
                                    : add(Op::And, DType::Bool, {paths_.back(), *condition}));
  } else if (paths_.empty()) {
    effects_.push_back({op, *condition});
  } else {
    effects_.push_back({op, add(Op::Or, DType::Bool, {*condition, ~paths_.back()})});
  }
  return true;
}

bool Trip::visit_scalar(NodeId id) {
  const Op op = source_.op(id);
  const auto operands = outline_.operands(id);
  graph::Graph& graph = rewriter_.graph();
  if (op == Op::SizeValue) {
    const Size size = source_.size_value(id);
    if (!varies(size)) return values_[id] = as_value(graph, size), true;
    const std::optional<Size> step = step_of(size);
    if (!step) return false;
    values_[id] = values_[lanes_->counter] * spread(as_value(graph, *step)) +
                  spread(as_value(graph, substituted(size, lanes_->symbol, 0)));
    return true;
  }
  if (op == Op::View && !outline_.is_scalar(operands[0])) {
    const std::optional<Version> version = version_of(operands[0]);
    const std::optional<Value> element =
        version ? read(*version, {version->tensor, id, layout_of(source_, id).offset})
                : std::nullopt;
    if (element) values_[id] = *element;
    return element.has_value();
  }
  std::vector<Value> inputs;
  for (const NodeId operand : operands) {
    const std::optional<Value> input = value_of(operand);
    if (!input) return false;
    inputs.push_back(*input);
  }
  if (op == Op::View || op == Op::Reshape) return values_[id] = inputs[0], true;
  if (op == Op::Cond) return values_[id] = choose(inputs[0], inputs[1], inputs[2]), true;
  if (!fusion::is_elementwise(op)) return false;
  const bool is_partial = is_float(source_.dtype(id)) && fusion::cost_of(op) > kPlainCost;
  if ((outline_.is_watched(id) || is_partial) && !paths_.empty()) {
    if (!lanes_) return false;
    // Few operations raise a flag on halves, and one that does only makes the plan give way.
    for (Value& input : inputs) input = choose(paths_.back(), input, constant_like(input, 0.5));
  }
  values_[id] = add(op, source_.dtype(id), std::move(inputs));
  if (outline_.is_watched(id)) effects_.push_back({Op::Watch, values_[id]});
  return true;
}

bool Trip::visit_tensor(NodeId id) {
  if (source_.op(id) == Op::Cond) return merge(id);
  const auto operands = outline_.operands(id);
  if (source_.op(id) != Op::Update) return false;
  std::optional<Version> version = version_of(operands[0]);
  const std::optional<Value> part = value_of(operands[1]);
  if (!version || !part) return false;
  const Access place{version->tensor, id, layout_of(source_, id).offset};
  if (!is_safe(place) || !map_of(place) || !write(*version, {place, *part})) return false;
  versions_[id] = std::move(*version);
  return true;
}

// Each element that either version has written gets the one value or the other.
bool Trip::merge(NodeId cond) {
  const auto operands = outline_.operands(cond);
  const std::optional<Value> condition = value_of(operands[0]);
  const std::optional<Version> a = version_of(operands[1]), b = version_of(operands[2]);
  if (!condition || !a || !b || a->tensor != b->tensor ||
      !identical(source_.shape(cond), source_.shape(a->tensor))) {
    return false;
  }
  Version merged{a->tensor};
  for (const Version* const version : {&*b, &*a}) {
    for (const Write& one : version->writes) {
      const std::optional<Value> x = read(*a, one.place), y = read(*b, one.place);
      if (!x || !y || !write(merged, {one.place, choose(*condition, *x, *y)})) return false;
    }
  }
  versions_[cond] = std::move(merged);
  return true;
}

std::optional<Value> Trip::value_of(NodeId id) {
  if (const auto found = values_.find(id); found != values_.end()) return found->second;
  if (!outline_.is_scalar(id) || !rewriter_.has(id)) return std::nullopt;
  return reshape(rewriter_[id], {});
}

std::optional<Trip::Version> Trip::version_of(NodeId id) const {
  if (const auto found = versions_.find(id); found != versions_.end()) return found->second;
  const bool is_carry = source_.op(id) == Op::Carry;
  if (outline_.is_scalar(id) || !(is_carry || rewriter_.has(id))) return std::nullopt;
  const bool keeps_shape =
      rewriter_.has(id) || identical(source_.shape(id), source_.shape(outline_.operands(id)[0]));
  return keeps_shape ? std::optional(Version{id}) : std::nullopt;
}

Value Trip::memory_of(NodeId tensor) {
  return rewriter_[rewriter_.has(tensor) ? tensor : outline_.operands(tensor)[0]];
}

// Whether the element may be touched where the graph would not have reached it.
bool Trip::is_safe(const Access& place) const {
  if (paths_.empty() && !(lanes_ && has_checks_)) return true;
  Premises premises(outline_);
  premises.enter(loop_);
  const auto has_run = [&](NodeId id) { return premises.has_run(id); };
  if (!may_speculate_ || !has_run(place.tensor) ||
      !std::ranges::all_of(outline_.binds(place.node), has_run)) {
    return false;
  }
  const graph::Shape position = source_.index_map(place.node).offset;
  return std::ranges::equal(position, source_.shape(place.tensor), [](Size index, Size extent) {
    return surely(index >= 0) && surely(index < extent);
  });
}

std::optional<Value> Trip::read(const Version& version, const Access& place) {
  for (const Write& earlier : version.writes | std::views::reverse) {
    if (identical(earlier.place.offset, place.offset)) return earlier.value;
    if (possibly(earlier.place.offset == place.offset)) return std::nullopt;
  }
  const std::optional<IndexMap> map = map_of(place);
  if (!map || !is_safe(place)) return std::nullopt;
  loads_.push_back(place);
  return view(memory_of(place.tensor),
              map->view_rank == 0 ? graph::Shape() : graph::Shape{lanes_->count}, *map);
}

bool Trip::write(Version& version, const Write& write) {
  for (Write& earlier : version.writes) {
    if (identical(earlier.place.offset, write.place.offset)) return earlier = write, true;
    if (possibly(earlier.place.offset == write.place.offset)) return false;
  }
  version.writes.push_back(write);
  return true;
}

bool Trip::varies(Size size) const {
  return lanes_ && !identical(substituted(size, lanes_->symbol, 0), size);
}

// What it grows by at each trip, if that is the same for all.
std::optional<Size> Trip::step_of(Size size) const {
  if (!varies(size)) return 0;
  const Size start = substituted(size, lanes_->symbol, 0);
  const Size step = substituted(size, lanes_->symbol, 1) - start;
  return identical(start + step * lanes_->symbol, size) ? std::optional(step) : std::nullopt;
}

std::optional<IndexMap> Trip::map_of(const Access& place) const {
  const graph::Shape position = source_.index_map(place.node).offset;
  const bool has_lanes = std::ranges::any_of(position, [&](Size index) { return varies(index); });
  IndexMap map(position.size(), has_lanes ? 1 : 0);
  map.offset = position;
  for (size_t axis = 0; has_lanes && axis < position.size(); ++axis) {
    const std::optional<Size> step = step_of(position[axis]);
    if (!step) return std::nullopt;
    map.offset[axis] = substituted(position[axis], lanes_->symbol, lanes_->first);
    map.step(axis, 0) = *step;
  }
  return map;
}

// Whether no later trip has the other access meet what this trip writes. One axis can show that.
bool Trip::stays_behind(const Access& write, const Access& other) const {
  const graph::Shape a = source_.index_map(write.node).offset;
  const graph::Shape b = source_.index_map(other.node).offset;
  for (size_t axis = 0; axis < a.size(); ++axis) {
    const Size step = *step_of(a[axis]), other_step = *step_of(b[axis]);
    if (identical(step, 0) || identical(other_step, 0)) {
      if (surely(a[axis] != b[axis])) return true;
    } else if (identical(step, other_step)) {
      if (surely(step > 0) && surely(b[axis] >= a[axis])) return true;
      if (surely(step < 0) && surely(b[axis] <= a[axis])) return true;
    }
  }
  return false;
}

bool Trip::are_lanes_independent() const {
  bool has_writes = false;
  for (const NodeId carry : outline_.carries(loop_)) {
    if (outline_.is_scalar(carry)) continue;
    const std::optional<Version> next = version_of(outline_.operands(carry)[1]);
    if (!next || next->tensor != carry) return false;
    std::vector<Access> others = loads_;
    std::erase_if(others, [&](const Access& load) { return load.tensor != carry; });
    for (const auto& [place, value] : next->writes) {
      others.push_back(place);
      const auto is_apart = [&, &place = place](const Access& x) { return stays_behind(place, x); };
      if (!varies(place.offset) || !std::ranges::all_of(others, is_apart)) return false;
      has_writes = true;
    }
  }
  return has_writes;
}

int Trip::strided_accesses() const {
  std::vector<Access> all = loads_;
  for (const NodeId carry : outline_.carries(loop_)) {
    if (outline_.is_scalar(carry)) continue;
    const Version next = version_of(outline_.operands(carry)[1]).value();
    for (const Write& write : next.writes) all.push_back(write.place);
  }
  return static_cast<int>(std::ranges::count_if(all, [&](const Access& place) {
    const Size step = step_of(place.offset).value_or(2);
    return !step.is_constant() || std::abs(step.bits()) > 1;
  }));
}

void Trip::add_effects() {
  for (const auto& [op, operand] : effects_) add_effect(rewriter_.graph(), op, operand.id);
}

Value Trip::result(NodeId id) {
  if (const auto found = values_.find(id); found != values_.end()) {
    const Value x = found->second;
    const auto shape = source_.shape(id);
    return reshape(x.rank() == 0 ? x : slice(x, 0, lanes_->count - 1, 1),
                   {shape.begin(), shape.end()});
  }
  const Version& version = versions_.at(id);
  Value tensor = memory_of(version.tensor);
  for (const auto& [place, value] : version.writes) {
    tensor = update(tensor, map_of(place).value(), spread(value));
  }
  return tensor;
}

Value Trip::spread(Value x) const {
  return lanes_ && x.rank() == 0 ? view(x, {lanes_->count}, IndexMap(0, 1)) : x;
}

// The builder might fold a watched operation away.
Value Trip::add(Op op, DType dtype, std::vector<Value> operands) const {
  const bool has_lanes = std::ranges::any_of(operands, [](Value x) { return x.rank() > 0; });
  std::vector<NodeId> inputs;
  for (Value& operand : operands) {
    if (has_lanes) operand = spread(operand);
    inputs.push_back(operand.id);
  }
  return {&rewriter_.graph(), rewriter_.graph().add(op, dtype, operands[0].shape(), inputs)};
}

Value Trip::choose(Value condition, Value a, Value b) const {
  graph::Graph& graph = rewriter_.graph();
  if (graph.op(condition.id) == Op::Not)
    return choose({&graph, graph.inputs(condition.id)[0]}, b, a);
  // The arms of an `if` and its `else` arrive one after the other.
  const auto settled = [&](Value x, size_t arm) {
    const bool chooses = graph.op(x.id) == Op::Cond || graph.op(x.id) == Op::Where;
    const bool is_same = chooses && graph.inputs(x.id)[0] == condition.id;
    return is_same ? Value{&graph, graph.inputs(x.id)[arm]} : x;
  };
  a = settled(a, 1), b = settled(b, 2);
  if (a.id == b.id) return a;
  if (condition.rank() + a.rank() + b.rank() == 0)
    return add(Op::Cond, a.dtype(), {condition, a, b});
  if (!is_narrow(a.dtype())) return add(Op::Where, a.dtype(), {condition, a, b});
  return where(spread(condition), spread(a), spread(b));
}

}  // namespace dy2st::kernels::flow
