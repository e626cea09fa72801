// Which ops of Kind::Product have something in common.
#pragma once

#include "graph/graph.h"

namespace dy2st::graph {

// These two say which options the attrs hold.
constexpr bool is_convolution(Op op) {
  return op == Op::Conv || op == Op::ConvInputs || op == Op::ConvWeights;
}
constexpr bool is_attention(Op op) { return op == Op::Attention || op == Op::AttentionGrads; }

constexpr bool sums_products(Op op) {
  return op == Op::MatMul || is_convolution(op) || is_attention(op);
}

}  // namespace dy2st::graph
