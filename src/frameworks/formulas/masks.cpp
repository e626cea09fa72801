#include "frameworks/formulas/masks.h"

#include <algorithm>

#include "frameworks/formulas/indexing.h"

namespace dy2st::frameworks::formulas {
namespace {

using graph::NodeId;
using graph::Op;

// These cost little for the rows that are not selected.
constexpr Op kCheapOps[] = {Op::Cast,  Op::Neg, Op::Abs,   Op::Not,    Op::Floor, Op::Ceil,
                            Op::Round, Op::Add, Op::Sub,   Op::Mul,    Op::Min,   Op::Max,
                            Op::And,   Op::Or,  Op::Xor,   Op::Eq,     Op::Ne,    Op::Lt,
                            Op::Le,    Op::Div, Op::Where, Op::Complex};

// A check keeps the selection alive, and then it is better used.
bool is_checked(Value positions) {
  const graph::Graph& graph = *positions.graph;
  for (size_t i = index(positions.id); i < graph.size(); ++i) {
    const auto id = static_cast<NodeId>(i);
    if (info(graph.op(id)).kind != graph::Kind::Effect) continue;
    const std::span<const Size> shape = graph.shape(graph.inputs(id)[0]);
    if (!shape.empty() && identical(shape[0], positions.shape()[0])) return true;
  }
  return false;
}

std::optional<Value> widen(Value x, Value positions, const Shape& shape, int& budget) {
  graph::Graph& graph = *x.graph;
  const Op op = graph.op(x.id);
  if (--budget < 0) return {};
  if (const auto known = as_constant(x)) return constant(graph, *known, shape);
  if (op == Op::SizeValue) return broadcast_to(as_value(graph, graph.size_value(x.id)), shape);
  if (graph.inputs(x.id).empty()) return {};
  const Value first{&graph, graph.inputs(x.id)[0]};
  if (op == Op::Gather) {
    const bool is_it = surely_equal(first.shape(), shape) && take(first, 0, positions).id == x.id;
    return is_it ? std::optional(broadcast_to(first, shape)) : std::nullopt;
  }
  if (op == Op::View) {
    const graph::IndexMap map = graph.index_map(x.id);
    for (size_t axis = 0; axis < first.rank(); ++axis) {
      if (!identical(map.step(axis, 0), 0)) return {};
    }
    return view(first, shape, map);
  }
  if (std::ranges::count(kCheapOps, op) == 0) return {};
  std::vector<NodeId> inputs;
  for (const NodeId input : graph.inputs(x.id)) {
    const std::optional<Value> wide = widen({&graph, input}, positions, shape, budget);
    if (!wide) return {};
    inputs.push_back(wide->id);
  }
  return Value{&graph, graph.add(op, x.dtype(), shape, inputs, graph.attrs(x.id))};
}

}  // namespace

std::optional<Value> before_selection(Value selected, Value positions, Size length) {
  if (is_checked(positions)) return {};
  Shape shape = shape_of(selected);
  shape[0] = length;
  int budget = 32;  // Of nodes.
  return widen(selected, positions, shape, budget);
}

}  // namespace dy2st::frameworks::formulas
