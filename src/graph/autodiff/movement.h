// The gradients of the primitives that only move elements.
#pragma once

#include "graph/autodiff/primitives.h"

namespace dy2st::graph {

// As pass_back, for Kind::Movement and Scatter.
void move_back(Value node, Value gradient, const Receiver& receiver);

}  // namespace dy2st::graph
