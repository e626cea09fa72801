#include "kernels/fusion/borders.h"

#include <algorithm>
#include <optional>
#include <unordered_set>
#include <vector>

#include "kernels/fusion/survey.h"

namespace dy2st::kernels::fusion {
namespace {

using graph::Graph;
using graph::IndexMap;
using graph::Value;

constexpr double kLeastElements = 256;  // Copying fewer costs less than the border's kernels.
constexpr size_t kMostVisited = 300;

double typical_count(const Graph& graph, NodeId id) {
  return Amount(graph::element_count(graph.shape(id))).typical;
}

// For each axis of the base, the part's axis that runs along it, if the part is a box inside it.
std::optional<std::vector<size_t>> box_axes(const Graph& graph, NodeId update) {
  const auto whole = graph.shape(update), part = graph.shape(graph.inputs(update)[1]);
  if (whole.size() != part.size()) return std::nullopt;
  const IndexMap map = graph.index_map(update);
  std::vector<size_t> order;
  for (size_t s = 0; s < whole.size(); ++s) {
    for (size_t v = 0; v < part.size(); ++v) {
      if (identical(map.step(s, v), 0)) continue;
      if (!identical(map.step(s, v), 1) || std::ranges::count(order, v) != 0) return std::nullopt;
      order.push_back(v);
    }
    if (order.size() != s + 1 || possibly(map.offset[s] < 0) ||
        possibly(map.offset[s] + part[order[s]] > whole[s])) {
      return std::nullopt;
    }
  }
  return order;
}

// How many elements of its source a view has, if none of them twice but by broadcasting.
double distinct_count(const Graph& graph, NodeId view) {
  const IndexMap map = graph.index_map(view);
  Amount count = Size(1);
  for (size_t v = 0; v < map.view_rank; ++v) {
    bool moves = false;
    for (size_t s = 0; s < map.offset.size(); ++s) moves |= !identical(map.step(s, v), 0);
    if (moves) count *= graph.shape(view)[v];
  }
  return count.typical;
}

// Whether the kernel of the part is likely to read much of the base away from where it writes.
bool reads_base_elsewhere(const Graph& graph, NodeId update) {
  const NodeId base = graph.inputs(update)[0];
  const double half = typical_count(graph, base) / 2;
  std::vector<NodeId> pending = {graph.inputs(update)[1]};
  std::unordered_set<NodeId> visited;
  while (!pending.empty() && visited.size() < kMostVisited) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (id == base) return true;
    if (id < base || !visited.insert(id).second) continue;
    const Op op = graph.op(id);
    const auto inputs = graph.inputs(id);
    if (op == Op::View) {
      if (distinct_count(graph, id) <= half) continue;
      if (inputs[0] == base && graph.index_map(id) == graph.index_map(update)) continue;
    } else if (!is_elementwise(op) && op != Op::Reshape && op != Op::Concat && op != Op::Pad) {
      continue;
    }
    pending.insert(pending.end(), inputs.begin(), inputs.end());
  }
  return false;
}

}  // namespace

bool is_made_afresh(const Graph& graph, NodeId id) {
  if (graph.op(id) != Op::Update) return false;
  const auto inputs = graph.inputs(id);
  const double written = typical_count(graph, inputs[1]);
  if (written < kLeastElements || 2 * written <= typical_count(graph, id)) return false;
  return (graph.op(inputs[0]) == Op::Constant || reads_base_elsewhere(graph, id)) &&
         box_axes(graph, id);
}

bool starts_afresh(const Graph& graph, NodeId id) {
  for (; graph.op(id) == Op::Update; id = graph.inputs(id)[0]) {
    if (is_made_afresh(graph, id)) return true;
  }
  return false;
}

Value within_border(Value update) {
  const Graph& source = *update.graph;
  const Value base{update.graph, source.inputs(update.id)[0]};
  const Shape starts = source.index_map(update.id).offset;
  Value inside = graph::permute({update.graph, source.inputs(update.id)[1]},
                                box_axes(source, update.id).value());
  for (size_t axis = base.rank(); axis-- > 0;) {
    Value band = base;
    for (size_t outer = 0; outer < axis; ++outer) {
      band = slice(band, outer, starts[outer], inside.shape()[outer]);
    }
    const Size end = starts[axis] + inside.shape()[axis];
    const Value parts[] = {slice(band, axis, 0, starts[axis]), inside,
                           slice(band, axis, end, base.shape()[axis] - end)};
    inside = concat(parts, axis);
  }
  return inside;
}

}  // namespace dy2st::kernels::fusion
