#include "graph/autodiff/replay.h"

#include <algorithm>
#include <utility>

#include "graph/autodiff/marks.h"
#include "graph/operands.h"

namespace dy2st::graph {

bool lies_in(const Graph& graph, NodeId id, NodeId scope) {
  std::optional<NodeId> around = graph.scope(id);
  while (around && *around > scope) around = graph.scope(*around);
  return around == scope;
}

bool varies_in(const Graph& graph, Size size, NodeId scope) {
  bool varies = false;
  for_each_symbol(size, [&](SymbolId symbol) {
    const std::optional<NodeId> bind = graph.bind_of(symbol);
    varies |= bind && lies_in(graph, *bind, scope);
  });
  return varies;
}

bool Replay::is_kept(NodeId id) const {
  const auto has_one_shape = [&](NodeId node) {
    return std::ranges::none_of(graph_.shape(node),
                                [&](Size size) { return varies_in(graph_, size, loop_); });
  };
  const auto changes = [&](NodeId node) {
    return graph_.op(node) == Op::Carry && graph_.next_of(node) != node;
  };
  for (NodeId scope = graph_.scope(id).value(); scope != loop_;
       scope = graph_.scope(scope).value()) {
    if (graph_.op(scope) == Op::Loop) return false;
  }
  if (!has_one_shape(id)) return false;
  const Op op = graph_.op(id);
  if (op != Op::View) return changes(id) || op == Op::Result || info(op).kind == Kind::Product;
  // A row of a buffer that the loop fills is kept, and not the buffer.
  NodeId source = graph_.inputs(id)[0];
  while (graph_.op(source) == Op::Route) source = graph_.inputs(source)[0];
  const Op of_source = graph_.op(source);
  return (changes(source) || of_source == Op::Update || of_source == Op::Concat) &&
         (!has_one_shape(source) ||
          2 * element_count(graph_.shape(id)).hint() <= element_count(graph_.shape(source)).hint());
}

Replay::Replay(Flow& flow, NodeId loop, std::span<const NodeId> roots)
    : flow_(flow), graph_(flow.graph()), loop_(loop), copier_(graph_, graph_) {
  std::vector<NodeId> sources, wanted(roots.begin(), roots.end());
  const auto stops = [&](NodeId id) {
    if (!lies_in(graph_, id, loop)) {
      // A rule's own Blanks and constants are in no scope, but have to be copied with it.
      return id <= loop || id >= graph_.end_of(loop);
    }
    const Op op = graph_.op(id);
    if (op != Op::Result && !(op == Op::Carry && graph_.scope(id) == loop)) return false;
    sources.push_back(id);
    return true;
  };
  std::vector<NodeId> nodes;
  // The sizes of a source that grows have sources of their own.
  for (size_t count = SIZE_MAX; std::exchange(count, wanted.size()) != wanted.size();) {
    sources.clear();
    nodes = closure(graph_, wanted, true, stops);
    for (const NodeId source : sources) {
      for (const Size size : graph_.shape(source)) {
        for_each_symbol(size, [&](SymbolId symbol) {
          const std::optional<NodeId> bind = graph_.bind_of(symbol);
          if (bind && std::ranges::count(wanted, *bind) == 0) wanted.push_back(*bind);
        });
      }
    }
  }
  nodes.insert(nodes.end(), sources.begin(), sources.end());
  std::ranges::sort(nodes);

  constexpr int64_t kLikelyTrips = 16, kMostTrips = int64_t{1} << 40;
  const Value counted{&graph_, graph_.add(Op::Count, DType::Int64, {}, {&loop, 1})};
  const Size count = as_size(counted, kLikelyTrips, 1, kMostTrips);
  for (const NodeId id : nodes) {
    if (!graph_.scope(id) || !is_kept(id)) continue;
    Shape shape(graph_.shape(id).begin(), graph_.shape(id).end());
    shape.insert(shape.begin(), count);
    const NodeId inputs[] = {loop, id};
    kept_[id] = {&graph_, graph_.add(Op::Trips, graph_.dtype(id), shape, inputs)};
  }

  const Value last = as_value(graph_, count - 1);
  flow.open_loop();
  const Value position = flow.carry(last, {});
  flow.set_next(position, position - 1);
  is_last_trip_ = apply(Op::Eq, position, last);
  has_earlier_trip_ = position > 0;
  const Size trip = as_size(position, 1, 0, count - 1);
  for (const NodeId id : nodes) copy(id, trip);
}

void Replay::copy(NodeId id, Size trip) {
  const Op op = graph_.op(id);
  const bool is_own_carry = op == Op::Carry && graph_.scope(id) == loop_;
  const bool is_source = is_own_carry || op == Op::Result;
  const auto kept = kept_.find(id);
  if (is_own_carry && graph_.next_of(id) == id) {
    const Value first{&graph_, graph_.inputs(id)[1]};
    return copier_.replace(id, is_float(first.dtype()) ? route(first, first, kNoLabel) : first);
  }
  if (kept == kept_.end()) {
    if (!is_source) return void(copier_.copy(id));
    return copier_.replace(id, blank(graph_, graph_.dtype(id), copier_.shape(graph_.shape(id))));
  }
  const std::span<const Size> shape = graph_.shape(id);
  IndexMap map(shape.size() + 1, shape.size());
  map.offset[0] = trip;
  for (size_t axis = 0; axis < shape.size(); ++axis) map.step(axis + 1, axis) = 1;
  const Value row = view(kept->second, {shape.begin(), shape.end()}, map);
  if (!is_float(row.dtype())) return copier_.replace(id, row);
  copier_.replace(id, route(row, is_source ? row : copier_.copy(id), kNoLabel));
}

}  // namespace dy2st::graph
