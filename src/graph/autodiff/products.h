// The gradients of matrix products, attention and convolution.
#pragma once

#include <optional>
#include <vector>

#include "graph/builder.h"

namespace dy2st::graph {

// For a MatMul, an Attention, a Conv or one of their gradients: a gradient for each operand that
// is wanted, in that operand's shape. Throws NotDifferentiable if it has none.
std::vector<std::optional<Value>> product_gradients(Value result, Value gradient,
                                                    const std::vector<bool>& is_wanted);

}  // namespace dy2st::graph
