#include "kernels/fusion/survey.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "graph/product_kinds.h"
#include "kernels/fusion/epilogues.h"

namespace dy2st::kernels::fusion {
namespace {

using graph::Kind;

constexpr int kCostCeiling = 1000;
constexpr int kGatherCost = 4;

// The strides that give a strided tensor another shape without moving it, if any do.
std::optional<Shape> reshaped_strides(std::span<const Size> from, const Shape& strides,
                                      std::span<const Size> to) {
  Shape result(to.size());
  size_t source = from.size();
  Size run = 1, stride = 1;  // Evenly spaced elements that no axis of `to` has taken yet.
  for (size_t axis = to.size(); axis-- > 0;) {
    while (!exact_quotient(run, to[axis])) {
      if (source-- == 0) return std::nullopt;
      if (identical(from[source], 1)) continue;
      if (identical(run, 1)) stride = strides[source];
      if (!identical(strides[source], stride * run)) return std::nullopt;
      run *= from[source];
    }
    result[axis] = stride;
    stride *= to[axis];
    run = *exact_quotient(run, to[axis]);
  }
  return result;
}

// The strides of the source that make a view row-major, if it only permutes axes.
std::optional<Shape> strides_for_view(const graph::IndexMap& map, std::span<const Size> source,
                                      std::span<const Size> view) {
  if (!identical(graph::element_count(source), graph::element_count(view))) return std::nullopt;
  Shape unclaimed = graph::row_major_strides(view), strides(source.size(), 1);
  for (size_t s = 0; s < source.size(); ++s) {
    if (identical(source[s], 1)) continue;
    size_t v = 0;
    while (v < view.size() && !(identical(map.step(s, v), 1) && identical(view[v], source[s]))) ++v;
    if (v == view.size() || identical(unclaimed[v], 0)) return std::nullopt;
    strides[s] = std::exchange(unclaimed[v], 0);
  }
  return strides;
}

}  // namespace

bool is_elementwise(Op op) {
  const Kind kind = graph::info(op).kind;
  return kind == Kind::Pointwise || kind == Kind::Compare;
}

bool is_generated(Op op) { return op == Op::Constant || op == Op::Iota || op == Op::SizeValue; }

bool is_scan(Op op) { return graph::info(op).kind == Kind::Scan; }

bool writes_over_base(Op op) { return op == Op::Update || op == Op::Scatter; }

Op combining_op(Op reduction) {
  switch (reduction) {
    case Op::Sum:
    case Op::CumSum: return Op::Add;
    case Op::Prod:
    case Op::CumProd: return Op::Mul;
    case Op::Amin:
    case Op::CumMin: return Op::Min;
    default: return Op::Max;
  }
}

Op combining_op(graph::Combine combine) {
  switch (combine) {
    case graph::Combine::Add: return Op::Add;
    case graph::Combine::Mul: return Op::Mul;
    case graph::Combine::Min: return Op::Min;
    default: return Op::Max;
  }
}

Placement through(const Placement& from, const graph::IndexMap& map) {
  Placement to{from.base, from.offset, Shape(map.view_rank)};
  for (size_t s = 0; s < from.strides.size(); ++s) {
    to.offset += map.offset[s] * from.strides[s];
    for (size_t v = 0; v < map.view_rank; ++v) to.strides[v] += map.step(s, v) * from.strides[s];
  }
  return to;
}

Survey::Survey(const Prepared& prepared) : prepared_(prepared), graph_(prepared.graph) {
  const graph::Graph& graph = graph_;
  choose_attention_layouts();
  // A window reads each element many times, which repays a copy that makes rows adjacent.
  std::vector<bool> is_convolved(graph.size());
  for (size_t n = 0; n < graph.size(); ++n) {
    const auto id = static_cast<NodeId>(n);
    if (!is_convolution(graph.op(id))) continue;
    const auto inputs = graph.inputs(id);
    if (graph.op(id) == Op::ConvWeights ||
        !identical(graph::element_count(graph.shape(inputs[1]).subspan(2)), 1)) {
      is_convolved[index(inputs[0])] = true;
    }
  }
  facts_.reserve(graph.size());
  for (size_t n = 0; n < graph.size(); ++n) {
    typical_counts_.push_back(Amount(count(static_cast<NodeId>(n))).typical);
    place(static_cast<NodeId>(n), is_convolved[n]);
    facts_.push_back(derive(static_cast<NodeId>(n)));
  }
  find_regions();
}

Placement Survey::placement(NodeId id) const {
  const auto found = placements_.find(id);
  if (found != placements_.end()) return found->second;
  return {id, 0, graph::row_major_strides(graph_.shape(id))};
}

bool Survey::is_always_stored(NodeId id) const {
  const Op op = graph_.op(id);
  return op == Op::Input || op == Op::Literal || op == Op::Update || is_scan(op) ||
         graph::info(op).kind == Kind::Product || prepared_.stored.contains(id);
}

NodeId Survey::dense_source(NodeId id) const {
  while (graph_.op(id) == Op::Reshape) id = graph_.inputs(id)[0];
  if (graph_.op(id) != Op::View) return id;
  const Placement where = placement(id);
  const auto shape = graph_.shape(id);
  const Shape dense = graph::row_major_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!identical(shape[axis], 1) && possibly(where.strides[axis] != dense[axis])) return id;
  }
  return surely(count(where.base) == count(id)) ? where.base : id;
}

// Attention whose only use is to be permuted writes its result already permuted.
void Survey::choose_attention_layouts() {
  std::vector<int> uses(graph_.size());
  for (const graph::Output& output : graph_.outputs) ++uses[index(output.node)];
  for (size_t n = 0; n < graph_.size(); ++n) {
    for (const NodeId input : graph_.inputs(static_cast<NodeId>(n))) ++uses[index(input)];
  }
  for (size_t n = 0; n < graph_.size(); ++n) {
    const auto view = static_cast<NodeId>(n);
    if (graph_.op(view) != Op::View) continue;
    const NodeId source = graph_.inputs(view)[0];
    if (graph_.op(source) != Op::Attention || uses[index(source)] != 1) continue;
    const auto strides =
        strides_for_view(graph_.index_map(view), graph_.shape(source), graph_.shape(view));
    if (strides && identical(strides->back(), 1)) placements_[source] = {source, 0, *strides};
  }
}

void Survey::place(NodeId id, bool wants_adjacent) {
  const Op op = graph_.op(id);
  if (op != Op::View && op != Op::Reshape) return;
  const NodeId input = graph_.inputs(id)[0];
  const auto shape = graph_.shape(id);
  std::optional<Placement> where = placement(input);
  if (op == Op::View) {
    where = through(*where, graph_.index_map(id));
  } else if (const auto strides = reshaped_strides(graph_.shape(input), where->strides, shape)) {
    where->strides = *strides;
  } else {
    where.reset();
  }
  if (!where ||
      (wants_adjacent && !identical(shape.back(), 1) && !identical(where->strides.back(), 1))) {
    where = {op == Op::View ? id : dense_source(id), 0, graph::row_major_strides(shape)};
  }
  placements_[id] = std::move(*where);
}

Facts Survey::derive(NodeId id) const {
  const Op op = graph_.op(id);
  const Kind kind = graph::info(op).kind;
  const auto inputs = graph_.inputs(id);
  Facts result{
      .cost = op == Op::Constant || op == Op::SizeValue ? 0 : 1,
      .loaded = is_generated(op) ? 0 : typical_count(id),
      .from_reduce = kind == Kind::Reduce,
      .from_product = kind == Kind::Product && takes_epilogue(op, graph_.shape(inputs[0]),
                                                              graph_.shape(id), graph_.dtype(id)),
      .stream = is_generated(op) ? std::nullopt : std::optional(id),
      .update_root = writes_over_base(op) ? facts(dense_source(inputs[0])).update_root : id,
      .region = id};
  if (kind == Kind::Leaf || kind == Kind::Reduce || is_always_stored(id)) return result;

  if (op == Op::Concat) {
    for (const NodeId input : inputs) result.cost = std::max(result.cost, facts(input).cost);
    return result;
  }
  // What is broadcast will be hoisted or stored, and then costs one load at most.
  if (op == Op::View && typical_count(id) > typical_count(inputs[0])) {
    result.cost = std::min(facts(inputs[0]).cost, 1);
    result.loaded = typical_count(inputs[0]);
    result.is_normalized = facts(inputs[0]).from_reduce;
    result.stream.reset();
    return result;
  }
  result.loaded = 0;
  if (op != Op::Gather) result.stream.reset();
  result.cost = op == Op::Gather ? kGatherCost : is_elementwise(op) ? cost_of(op) : 0;
  for (const NodeId input : inputs) {
    result.cost = std::min(result.cost + facts(input).cost, kCostCeiling);
    result.loaded = std::max(result.loaded, facts(input).loaded);
    if (op == Op::Gather) continue;
    result.from_reduce |= facts(input).from_reduce;
    result.from_product |= facts(input).from_product;
    result.is_normalized |= facts(input).is_normalized;
    if (const std::optional<NodeId> stream = facts(input).stream) {
      result.stream = result.stream.value_or(*stream) == *stream ? *stream : id;
    }
  }
  return result;
}

void Survey::find_regions() {
  const auto root = [&](NodeId id) {
    while (facts(id).region != id) id = facts_[index(id)].region = facts(facts(id).region).region;
    return id;
  };
  for (size_t n = 0; n < graph_.size(); ++n) {
    const auto id = static_cast<NodeId>(n);
    if (is_always_stored(id)) continue;
    for (const NodeId input : graph_.inputs(id)) {
      const bool is_small = graph_.op(input) == Op::Constant || graph_.op(input) == Op::SizeValue ||
                            typical_count(input) < typical_count(id) ||
                            typical_count(placement(input).base) < typical_count(input);
      if (!is_small) facts_[index(root(id))].region = root(input);
    }
  }
  for (size_t n = 0; n < graph_.size(); ++n) facts_[n].region = root(static_cast<NodeId>(n));
}

}  // namespace dy2st::kernels::fusion
