#include "graph/autodiff/marks.h"

#include <algorithm>

#include "graph/autodiff/open_rule.h"
#include "graph/operands.h"

namespace dy2st::graph {
namespace {

// Not `emit`, since a gradient has to reach even a value with no elements.
Value mark(Op op, Value like, std::span<const NodeId> inputs, std::span<const int64_t> attrs) {
  return {like.graph, like.graph->add(op, like.dtype(), like.shape(), inputs, attrs)};
}

Value placeholder_like(Value value) {
  const int64_t serial[] = {static_cast<int64_t>(value.graph->size())};
  return mark(Op::Blank, value, {}, serial);
}

bool takes_rules(Value value) { return value.graph->rule_orders > 0 && is_float(value.dtype()); }

}  // namespace

// A rule's own Blanks are copied along with it. The others have a negative serial, and are not.
Value blank(Graph& graph, DType dtype, const Shape& shape) {
  const int64_t serial[] = {~static_cast<int64_t>(graph.size())};
  return {&graph, graph.add(Op::Blank, dtype, shape, {}, serial)};
}

Value route(Value value, std::span<const Value> targets, int64_t label) {
  std::vector<NodeId> inputs = ids(targets);
  inputs.insert(inputs.begin(), value.id);
  return mark(Op::Route, value, inputs, {&label, 1});
}

Value detached(Value value) {
  return takes_rules(value) && !is_detached(value) ? stopped(value) : value;
}

bool is_detached(Value value) {
  while (op_of(value) == Op::Cast || op_of(value) == Op::View || op_of(value) == Op::Reshape)
    value = operand(value);
  return op_of(value) == Op::Route && value.graph->inputs(value.id).size() == 1;
}

OpenRule::OpenRule(Value value)
    : value(value), gradient(placeholder_like(value)), result(placeholder_like(value)) {}

Value OpenRule::close(std::span<const Value> inputs, std::span<const Value> gradients) const {
  require(gradients.size() == inputs.size(), "a rule needs a gradient for each input");
  std::vector operands{value.id, gradient.id, result.id};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value summed = sum_to(gradients[i], inputs[i].shape());
    operands.insert(operands.end(), {inputs[i].id, cast(summed, inputs[i].dtype()).id});
  }
  return mark(Op::Rule, value, operands, {});
}

Value with_gradient(Value value, std::span<const Value> inputs, const GradientRule& rule) {
  const auto is_constant = [](Value one) { return op_of(one) == Op::Constant; };
  if (!takes_rules(value) || (is_constant(value) && std::ranges::all_of(inputs, is_constant)))
    return value;
  const OpenRule open(value);
  --value.graph->rule_orders;
  const std::vector<Value> gradients = rule(open.gradient, open.result);
  ++value.graph->rule_orders;
  return open.close(inputs, gradients);
}

Value with_gradient(Value value, Value input, const std::function<Value(Value, Value)>& rule) {
  return with_gradient(value, {&input, 1}, [&](Value gradient, Value result) {
    return std::vector{rule(gradient, result)};
  });
}

void for_each_receiver(const Graph& graph, NodeId id, const std::function<void(NodeId)>& visit) {
  const Op op = graph.op(id);
  if (!is_float(graph.dtype(id))) return;
  const std::span<const NodeId> inputs = graph.inputs(id);
  const size_t first = op == Op::Rule ? 3 : op == Op::Route ? 1 : 0;
  for (size_t i = first; i < inputs.size(); i += op == Op::Rule ? 2 : 1) {
    if (is_float(graph.dtype(inputs[i]))) visit(inputs[i]);
  }
  if (op == Op::Carry) visit(graph.next_of(id));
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
