// The nodes that say where gradients go. `unmarked` in function.h takes them out again.
//
// Equal nodes are one node, and the builder folds, so a node cannot stand for a tensor of the
// program. These can, since nothing folds through them:
//
//   Blank                     has no value. It is a place at which a gradient arrives.
//   Route(value)              is the value, and passes no gradient on.
//   Route(value, to, ...)     is the value, and passes its gradient to `to`. Those that follow
//                             count as reached, but get nothing.
//   Rule(value, ...)          is the value, with a formula for the gradients of some inputs.
//
// Going backwards through a loop needs two more: Count is how many trips it took, and Trips has a
// row for each, with what a value was then. That is zeros if its branch did not run.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/builder.h"

namespace dy2st::graph {

Value blank(Graph& graph, DType dtype, const Shape& shape);

// A label tells this Route from others with the same operands.
constexpr int64_t kNoLabel = -1;
Value route(Value value, std::span<const Value> targets, int64_t label);
inline Value route(Value value, Value target, int64_t label) {
  return route(value, {&target, 1}, label);
}

inline Value stopped(Value value) { return route(value, std::span<const Value>(), kNoLabel); }

// The value, as a constant. Like `with_gradient`, it adds nothing while Graph::rule_orders is 0.
Value detached(Value value);
bool is_detached(Value value);  // It looks through casts and views.

// Given the gradient of a result, and that result, it gives a gradient for each input. Each is
// summed over the axes along which the input was broadcast. It is linear in the first argument.
using GradientRule = std::function<std::vector<Value>(Value gradient, Value result)>;

// The value, to be differentiated by the rule and not by way of its own nodes. That is for where
// the formula has a kink, a tie or a branch that overflows, or where a cheaper one is known.
Value with_gradient(Value value, std::span<const Value> inputs, const GradientRule& rule);
Value with_gradient(Value value, Value input,
                    const std::function<Value(Value gradient, Value result)>& rule);

// Calls `visit` with each input to which the node may pass a gradient.
void for_each_receiver(const Graph& graph, NodeId id, const std::function<void(NodeId)>& visit);

// Undoes broadcasting, by summing.
Value sum_to(Value x, std::span<const Size> shape);

}  // namespace dy2st::graph
