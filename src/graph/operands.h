// How the builder looks at operands, and makes their shapes agree.
#pragma once

#include <span>
#include <vector>

#include "graph/rules.h"

namespace dy2st::graph {

inline Op op_of(Value x) { return x.graph->op(x.id); }
inline Value operand(Value x, size_t i = 0) { return {x.graph, x.graph->inputs(x.id)[i]}; }
std::vector<NodeId> ids(std::span<const Value> values);

inline bool is_empty(Value x) { return is_empty(x.shape()); }
inline Value filled(Graph& graph, const Type& type, int64_t value) {
  return constant(graph, Scalar::of_int(type.dtype, value), type.shape);
}

inline void require_same_dtype(Value x, Value y) {
  require(x.dtype() == y.dtype(), "dtypes disagree");
}

Value with_size(Value x, size_t axis, Size size);
// Gives an axis of each of two values one size.
void unify(Value& x, size_t x_axis, Value& y, size_t y_axis);
void broadcast_together(std::span<Value> values);
void broadcast_batches(std::span<Value> matrices);  // All but the last two axes.

}  // namespace dy2st::graph
