#include "kernels/flow/outline.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "kernels/flow/elements.h"
#include "kernels/fusion/survey.h"

namespace dy2st::kernels::flow {
namespace {

using graph::Kind;
using graph::Size;

constexpr int kMostThinOps = 3;

auto all_nodes(const graph::Graph& graph) {
  return std::views::iota(size_t{0}, graph.size()) |
         std::views::transform([](size_t n) { return static_cast<NodeId>(n); });
}

bool is_marker(Op op) {
  return op == Op::If || op == Op::EndIf || op == Op::Loop || op == Op::While || op == Op::Exit;
}

// Whether a View has the first elements of its source, in their order.
bool is_dense_start(const graph::Graph& graph, NodeId view) {
  const graph::Layout where = layout_of(graph, view);
  const auto shape = graph.shape(view);
  const graph::Shape dense = graph::row_major_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!identical(shape[axis], 1) && !identical(where.strides[axis], dense[axis])) return false;
  }
  return identical(where.offset, 0);
}

}  // namespace

Outline::Outline(const graph::Graph& graph) : graph_(graph), facts_(graph.size()) {
  for (const NodeId id : all_nodes(graph)) facts(id).same = facts(id).storage = id;
  resolve_trivial_merges();
  find_live();
  find_regions();
  for (const NodeId id : all_nodes(graph)) {
    if (role(id) != Role::Dead) classify(id);
  }
  find_deadlines();
}

bool Outline::is_scalar(NodeId id) const {
  return std::ranges::all_of(graph_.shape(id), [](Size size) { return identical(size, 1); });
}

NodeId Outline::resolve(NodeId id) const {
  while (facts(id).same != id) id = facts(id).same;
  return id;
}

// A loop's Carry may turn out to be trivial only once those of the loops inside it have.
void Outline::resolve_trivial_merges() {
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (const NodeId id : all_nodes(graph_)) {
      const Op op = graph_.op(id);
      if (op != Op::Cond && op != Op::Carry) continue;
      if (facts(id).same != id) {
        facts(id).same = resolve(id);
        continue;
      }
      const NodeId one = resolve(graph_.inputs(id)[1]);
      const NodeId other = resolve(op == Op::Cond ? graph_.inputs(id)[2] : graph_.next_of(id));
      if ((other == one || other == id) && identical(graph_.shape(one), graph_.shape(id))) {
        facts(id).same = one;
        has_changed = true;
      }
    }
  }
}

void Outline::list_operands(NodeId id) {
  const auto inputs = graph_.inputs(id);
  std::vector<NodeId>& operands = facts(id).operands;
  switch (graph_.op(id)) {
    case Op::Carry: operands = {inputs[1], graph_.next_of(id)}; break;
    case Op::Loop: operands = {graph_.inputs(graph_.end_of(id))[1]}; break;
    case Op::Exit:
      for (const graph::Output& output : graph_.exits[graph_.attrs(id)[0]]) {
        operands.push_back(output.node);
      }
      break;
    case Op::Poll: break;
    default: operands.assign(inputs.begin(), inputs.end());
  }
  for (NodeId& operand : operands) operand = resolve(operand);
  if (graph::info(graph_.op(id)).kind == Kind::Control) return;

  std::vector<NodeId>& binds = facts(id).binds;
  const auto note = [&](Size size) {
    if (size.is_known_at_entry()) return;
    for_each_symbol(size, [&](graph::SymbolId symbol) {
      const std::optional<NodeId> bind = graph_.bind_of(symbol);
      if (bind && std::ranges::count(binds, *bind) == 0) binds.push_back(*bind);
    });
  };
  graph_.for_each_size(id, note);
  for (const NodeId operand : operands) std::ranges::for_each(graph_.shape(operand), note);
}

// Until they are classified, all live nodes are Work.
void Outline::find_live() {
  std::vector<NodeId> pending;
  const auto mark = [&](NodeId id) {
    if (role(id) != Role::Dead) return;
    facts(id).role = Role::Work;
    pending.push_back(id);
  };
  for (const graph::Output& output : graph_.outputs) mark(resolve(output.node));
  std::ranges::for_each(graph_.parameters, mark);
  const std::vector<bool> reachable = graph::live_nodes(graph_);
  for (const NodeId id : all_nodes(graph_)) {
    if (!reachable[index(id)]) continue;
    const Op op = graph_.op(id);
    if (op == Op::Check || op == Op::Call || op == Op::Exit) mark(id);
    if (op != Op::Watch) continue;
    facts(graph_.inputs(id)[0]).is_watched = true;
    mark(graph_.inputs(id)[0]);
  }
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    list_operands(id);
    std::ranges::for_each(operands(id), mark);
    std::ranges::for_each(binds(id), mark);
    if (const std::optional<NodeId> scope = graph_.scope(id)) mark(*scope);
    if (graph_.op(id) == Op::If || graph_.op(id) == Op::Loop) {
      facts(graph_.end_of(id)).role = Role::Work;
    }
  }
}

void Outline::find_regions() {
  scopes_.emplace_back();
  regions_.push_back({0, 0});
  std::unordered_map<NodeId, int> scope_of;
  for (const NodeId id : all_nodes(graph_)) {
    if (role(id) == Role::Dead) continue;
    const Op op = graph_.op(id);
    const auto region = static_cast<int>(regions_.size()) - 1;
    int scope = regions_.back().scope;
    if (op == Op::Carry) {
      scope = scope_of.at(graph_.inputs(id)[0]);
      facts(id).region = scopes_[scope].first_region;
      carries_[scope].push_back(id);
    } else if (graph::info(op).kind != Kind::Leaf || !binds(id).empty()) {
      facts(id).region = region;
    }
    if (!is_marker(op)) continue;

    regions_.back().ender = id;
    if (op == Op::If || op == Op::Loop) {
      const int inner = scope_of[id] = static_cast<int>(scopes_.size());
      scopes_.push_back(
          {id, graph_.end_of(id), scope, op == Op::Loop ? inner : scopes_[scope].loop, region + 1});
      carries_.resize(scopes_.size());
      scope = inner;
    } else if (op != Op::Exit) {
      scopes_[scope].last_region = region;
      scope = scopes_[scope].parent;
    }
    regions_.push_back({scope, index(id) + 1});
  }
  scopes_[0].last_region = static_cast<int>(regions_.size()) - 1;
}

void Outline::classify_view(NodeId id) {
  Facts& own = facts(id);
  const NodeId source = own.operands[0];
  own.role = Role::Cheap;
  own.thinness = facts(source).thinness;
  if (own.thinness < 0 && count(id).hint() > count(source).hint()) own.thinness = 0;
  if (is_scalar(source)) return;
  const bool is_reshape = graph_.op(id) == Op::Reshape;
  const bool has_all = is_reshape || identical(count(id), count(source));
  const bool shrinks = facts(source).may_grow && !are_constant(count(id), count(source));
  if (!is_reshape && !((has_all || shrinks) && is_dense_start(graph_, id))) return;
  own.storage = storage(source);
  own.is_whole = has_all && is_whole(source);
  own.may_grow = facts(source).may_grow;
}

// A block would have to store it before gathering from it, and so would at every trip.
void Outline::keep_gathered(NodeId source) {
  bool is_reshaped = false;
  for (; graph_.op(source) == Op::View || graph_.op(source) == Op::Reshape;
       source = operands(source)[0]) {
    is_reshaped |= graph_.op(source) == Op::Reshape;
  }
  if (is_reshaped && role(source) == Role::Cheap && fusion::is_elementwise(graph_.op(source))) {
    facts(source).role = Role::Work;
  }
}

void Outline::classify(NodeId id) {
  Facts& own = facts(id);
  const Op op = graph_.op(id);
  const Kind kind = graph::info(op).kind;
  const bool is_view = op == Op::View || op == Op::Reshape;
  if (op == Op::Gather) keep_gathered(own.operands[0]);
  if (is_marker(op)) {
    own.role = Role::Marker;
  } else if (op == Op::Check) {
    own.role = Role::Check;
  } else if (kind == Kind::Host) {
    own.role = op == Op::Call ? Role::Call : Role::Result;
  } else if (op == Op::Input) {
    own.role = Role::Given;
  } else if (op == Op::Cond || op == Op::Carry) {
    own.role = Role::Merge;
    own.may_grow = !is_scalar(id);
  } else if (is_scalar(id)) {
    const bool is_simple = kind == Kind::Leaf || kind == Kind::Control ||
                           fusion::is_elementwise(op) || (is_view && is_scalar(own.operands[0]));
    if (is_simple) own.role = Role::Scalar;
  } else if (kind == Kind::Leaf) {
    own.role = Role::Cheap;
    own.thinness = op == Op::Literal ? -1 : 0;
  } else if (is_view) {
    classify_view(id);
  } else if (fusion::writes_over_base(op)) {
    own.may_grow = facts(own.operands[0]).may_grow;
  } else if (op == Op::Concat) {
    const auto outer = graph_.shape(id).first(graph_.attrs(id)[0]);
    own.may_grow = facts(own.operands[0]).may_grow && !count(id).is_constant() &&
                   identical(graph::element_count(outer), 1);
    if (own.may_grow) own.role = Role::Append;
  } else if (fusion::is_elementwise(op)) {
    int ops = fusion::cost_of(op);
    for (const NodeId operand : own.operands) {
      ops += facts(operand).thinness < 0 ? kMostThinOps : facts(operand).thinness;
    }
    if (ops > kMostThinOps) return;
    own.role = Role::Cheap;
    own.thinness = ops;
  }
}

void Outline::find_deadlines() {
  std::vector<std::vector<size_t>> takers(graph_.size());
  std::vector<size_t> last_readers(graph_.size());
  const auto store = [&](NodeId id, size_t reader) {
    facts(storage(id)).is_stored = true;
    last_readers[index(id)] = std::max(last_readers[index(id)], reader);
  };
  for (const graph::Output& output : graph_.outputs) store(resolve(output.node), graph_.size());
  for (const NodeId id : all_nodes(graph_) | std::views::reverse) {
    const Op op = graph_.op(id);
    const auto read = operands(id);
    const auto take = [&](NodeId operand, NodeId taker) {
      if (!fusion::writes_over_base(op)) store(operand, index(taker));
      takers[index(storage(operand))].push_back(index(taker));
    };
    if (read.empty()) continue;
    if (op == Op::Carry) {
      take(read[0], graph_.inputs(id)[0]);
      facts(storage(read[1])).is_stored = true;
      continue;
    }
    if (op == Op::Cond) take(read[1], id), take(read[2], id);
    if (fusion::writes_over_base(op) || role(id) == Role::Append) take(read[0], id);
    for (const NodeId operand : read) {
      if (op == Op::Exit || op == Op::Call) store(operand, index(id));
      size_t& last = last_readers[index(operand)];
      last = std::max(last, role(id) == Role::Cheap ? last_readers[index(id)] : index(id));
    }
  }

  for (std::vector<size_t>& list : takers) std::ranges::sort(list);
  for (const NodeId id : all_nodes(graph_)) {
    Facts& own = facts(id);
    for (const NodeId operand : own.operands) {
      const std::vector<size_t>& list = takers[index(storage(operand))];
      const auto next = std::ranges::upper_bound(list, index(id));
      if (next != list.end()) own.deadline = std::min(own.deadline, *next);
      if (role(operand) == Role::Cheap) own.deadline = std::min(own.deadline, deadline(operand));
    }
    // A part that is still wanted once the whole has changed is copied out beforehand.
    const bool is_part = own.role == Role::Cheap && graph_.op(id) == Op::View &&
                         own.storage == id && own.thinness < 0;
    if (is_part && last_readers[index(id)] >= own.deadline) own.role = Role::Work;
  }
}

}  // namespace dy2st::kernels::flow
