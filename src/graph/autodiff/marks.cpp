#include "graph/autodiff/marks.h"

#include "graph/operands.h"

namespace dy2st::graph {
namespace {

// Not `emit`, since a gradient has to reach even a value with no elements.
Value mark(Op op, Value like, std::span<const NodeId> inputs, std::span<const int64_t> attrs) {
  return {like.graph, like.graph->add(op, like.dtype(), like.shape(), inputs, attrs)};
}

bool takes_rules(Value value) { return value.graph->rule_orders > 0 && is_float(value.dtype()); }

}  // namespace

Value blank(Graph& graph, DType dtype, const Shape& shape) {
  const int64_t serial[] = {static_cast<int64_t>(graph.size())};
  return {&graph, graph.add(Op::Blank, dtype, shape, {}, serial)};
}

Value route(Value value, std::span<const Value> targets, int64_t label) {
  std::vector<NodeId> inputs = ids(targets);
  inputs.insert(inputs.begin(), value.id);
  return mark(Op::Route, value, inputs, {&label, 1});
}

Value detached(Value value) {
  return takes_rules(value) && !is_detached(value) ? route(value, std::span<const Value>(), -1)
                                                   : value;
}

bool is_detached(Value value) {
  return op_of(value) == Op::Route && value.graph->inputs(value.id).size() == 1;
}

Value with_gradient(Value value, std::span<const Value> inputs, const GradientRule& rule) {
  if (!takes_rules(value)) return value;
  Graph& graph = *value.graph;
  const Value gradient = blank(graph, value.dtype(), shape_of(value)),
              result = blank(graph, value.dtype(), shape_of(value));
  --graph.rule_orders;
  const std::vector<Value> gradients = rule(gradient, result);
  ++graph.rule_orders;
  require(gradients.size() == inputs.size(), "a rule needs a gradient for each input");
  std::vector operands{value.id, gradient.id, result.id};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value summed = sum_to(gradients[i], inputs[i].shape());
    operands.insert(operands.end(), {inputs[i].id, cast(summed, inputs[i].dtype()).id});
  }
  return mark(Op::Rule, value, operands, {});
}

Value with_gradient(Value value, Value input, const std::function<Value(Value, Value)>& rule) {
  return with_gradient(value, {&input, 1}, [&](Value gradient, Value result) {
    return std::vector{rule(gradient, result)};
  });
}

Value sum_to(Value x, std::span<const Size> shape) {
  if (identical(x.shape(), shape)) return x;
  const Shape wanted(shape.begin(), shape.end());
  x = broadcast_to(x, broadcast_shapes(x.shape(), shape).value());
  const size_t extra = x.rank() - shape.size();
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (axis < extra || stretches(shape[axis - extra], x.shape()[axis])) axes.push_back(axis);
  }
  return reshape(axes.empty() ? x : reduce(Op::Sum, x, axes), wanted);
}

}  // namespace dy2st::graph
