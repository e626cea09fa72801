// What each primitive accepts and the type of its result, for the builder and the verifier alike.
#pragma once

#include <span>

#include "graph/builder.h"
#include "graph/graph.h"

namespace dy2st::graph {

inline void require(bool holds, const char* complaint) {
  if (!holds) throw InternalError(complaint);
}

// A node that is not in the graph yet. `dtype` and `shape` are read only where the inputs do not
// settle them: the dtype of a leaf or a Cast, and the shape of a leaf, View, Reshape, Pad, Cond,
// Carry or list of positions.
struct Draft {
  Op op;
  std::span<const NodeId> inputs;
  std::span<const int64_t> attrs;
  DType dtype;
  std::span<const Size> shape;
};

struct Type {
  DType dtype;
  Shape shape;
};

// Throws InternalError, naming the op and its operands, when the draft breaks a rule.
Type infer(const Graph& graph, const Draft& draft);

// Adds a draft of the inferred type. A result that surely has no elements becomes a Constant.
Value emit(Graph& graph, const Draft& draft, const Type& type);
inline Value emit(Graph& graph, const Draft& draft) {
  return emit(graph, draft, infer(graph, draft));
}

// The extremes of start + sum of steps[v] * index[v], over the indices of a shape that is not
// empty.
struct Reach {
  Size lowest, highest;
};
Reach reach_of(Size start, std::span<const Size> steps, std::span<const Size> shape);

// An EndIf or a While has a serial only then.
inline bool ends_abandoned_scope(const Graph& graph, NodeId id) {
  return (graph.op(id) == Op::EndIf || graph.op(id) == Op::While) && !graph.attrs(id).empty();
}

inline bool is_empty(std::span<const Size> shape) { return surely(element_count(shape) == 0); }

// Whether broadcasting is to take `size` for 1, before it tries whether the two are equal. Equality
// serves more calls, and the hint of an inner symbol is only a guess.
inline bool stretches(Size size, Size other) {
  const auto seems_one = [](Size n) { return n.is_known_at_entry() && n.hint() == 1; };
  return surely(size == 1) || (seems_one(size) && !seems_one(other));
}

// The same value, with sizes that it is expected to have already, in just the given forms.
Value relabel(Value x, std::span<const Size> shape);

}  // namespace dy2st::graph
