// The gradient of each primitive. Where torch has an operator of the same name, it is that one's.
#pragma once

#include <functional>
#include <optional>

#include "graph/builder.h"

namespace dy2st::graph {

// Takes the gradients of a node's inputs.
struct Receiver {
  std::function<bool(NodeId)> wants;
  // With a place, which is one to one, it is the gradient of that part alone.
  std::function<void(NodeId, Value, std::optional<IndexMap> place)> takes;
};

// For any node but a leaf, a Route, or one that belongs to control flow.
void pass_back(Value node, Value gradient, const Receiver& receiver);

// The two gradients of Pow. `lowered` is the exponent less one.
Value base_gradient(Value g, Value base, Value exponent, Value lowered);
Value exponent_gradient(Value g, Value base, Value exponent, Value power);

}  // namespace dy2st::graph
