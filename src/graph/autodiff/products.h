// The gradients of matrix products, attention and convolution. Three primitives serve them:
//
//   ConvInputs(g, weight)               are the gradients of conv(x, weight) for x and for the
//   ConvWeights(x, g)                   weight, given its own. Their attrs are the Conv's.
//   AttentionGrads(q, k, v, g, [bias])  has a row for each item of the batch, which holds the
//                                       gradients for q, k and v in turn, each row-major.
#pragma once

#include <optional>
#include <vector>

#include "graph/builder.h"

namespace dy2st::graph {

// Each has the `shape` of the Conv's operand that it is not given. Sizes must agree already.
Value conv_inputs(Value g, Value weight, const Shape& shape, const ConvOptions& options);
Value conv_weights(Value x, Value g, const Shape& shape, const ConvOptions& options);

// An Attention or an AttentionGrads of these operands, from products and the whole matrix of
// scores.
Value written_out(Op op, std::span<const Value> operands, AttentionOptions options);

// For a MatMul, an Attention, a Conv or one of their gradients: a gradient for each operand that
// is wanted, in that operand's shape. Throws NotDifferentiable if it has none.
std::vector<std::optional<Value>> product_gradients(Value result, Value gradient,
                                                    const std::vector<bool>& is_wanted);

}  // namespace dy2st::graph
