#include "graph/autodiff/products.h"

#include <array>
#include <limits>
#include <numeric>
#include <utility>

#include "graph/attrs.h"
#include "graph/autodiff/marks.h"
#include "graph/autodiff/sweep.h"
#include "graph/operands.h"

namespace dy2st::graph {
namespace {

Value transposed(Value x) {
  std::vector<size_t> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[x.rank() - 2], order.back());
  return permute(x, order);
}

// Whether its columns are rows of the value that it views, as with a Linear's weight.
bool is_transposed(Value x) {
  if (op_of(x) != Op::View || operand(x).rank() == 0) return false;
  return identical(x.graph->index_map(x.id).step(operand(x).rank() - 1, x.rank() - 2), 1);
}

// The gradient lies in memory as the operand does, so that nothing is transposed to use it.
Value matmul_gradient(Value result, Value g, size_t position) {
  const Value left = position == 0 ? g : transposed(operand(result, 0));
  const Value right = position == 0 ? transposed(operand(result, 1)) : g;
  if (!is_transposed(operand(result, position))) return matmul(left, right);
  const Value first = transposed(right);
  return transposed(matmul(first, transposed(left)));
}

// Any of the three ops of a convolution.
Value convolution(Op op, Value first, Value second, const Shape& shape,
                  const ConvOptions& options) {
  const Type type{first.dtype(), shape};
  if (is_empty(first) || is_empty(second)) return filled(*first.graph, type, 0);
  const NodeId inputs[] = {first.id, second.id};
  return emit(*first.graph, {op, inputs, encode(options), type.dtype, shape}, type);
}

// The three ops are the derivatives of one sum of products of an input, a weight and a result.
Value convolution_gradient(Value result, Value g, size_t position) {
  const ConvOptions options = result.graph->conv_options(result.id);
  const Value other = operand(result, 1 - position);
  const Shape shape = shape_of(operand(result, position));
  switch (op_of(result)) {
    case Op::Conv:
      return position == 0 ? conv_inputs(g, other, shape, options)
                           : conv_weights(other, g, shape, options);
    case Op::ConvInputs:
      return position == 0 ? convolution(Op::Conv, g, other, shape, options)
                           : conv_weights(g, other, shape, options);
    default:
      return position == 0 ? conv_inputs(other, g, shape, options)
                           : convolution(Op::Conv, other, g, shape, options);
  }
}

Value row_sums(Value x) { return reduce(Op::Sum, x, std::array{x.rank() - 1}); }

// Attention's backward pass, with the matrices of scores written out.
struct Scores {
  Scores(Value q, Value k, Value v, Value g, std::optional<Value> bias, AttentionOptions options)
      : weights(weights_of(q, k, bias, options)),
        of_weights(matmul(g, transposed(v))),
        centred(of_weights - row_sums(weights * of_weights)),
        of_scores(weights * centred) {}

  static Value weights_of(Value q, Value k, std::optional<Value> bias, AttentionOptions options) {
    constexpr double kHidden = -std::numeric_limits<double>::infinity();
    Value scores = matmul(q, transposed(k)) * options.scale;
    if (bias) scores = scores + *bias;
    const size_t last = scores.rank() - 1;
    if (options.causal) {
      const Value key = iota(*q.graph, shape_of(scores), last);
      const Value is_seen = key <= iota(*q.graph, shape_of(scores), last - 1);
      scores = where(is_seen, scores, constant_like(scores, kHidden));
    }
    const auto unless = [](Value x, double avoided, double instead) {
      const Value is_avoided = apply(Op::Eq, x, constant_like(x, avoided));
      return where(is_avoided, constant_like(x, instead), x);
    };
    // The padding gives a row without keys a maximum.
    Shape low(scores.rank()), high = low;
    high[last] = possibly(scores.shape()[last] == 0) ? 1 : 0;
    const Value padded = pad(scores, low, high, Scalar::of_float(q.dtype(), kHidden));
    const Value highest = detached(reduce(Op::Amax, padded, std::array{last}));
    const Value powers = apply(Op::Exp, scores - unless(highest, kHidden, 0));
    return powers / unless(row_sums(powers), 0, 1);
  }

  Value weights, of_weights, centred, of_scores;
};

// The parts of an AttentionGrads, or of its gradient, for the q, k and v of `node`.
std::vector<Value> parts_of(Value rows, Value node) {
  std::vector<Value> parts;
  const size_t last = rows.rank() - 1;
  IndexMap map(rows.rank(), rows.rank() + 1);
  for (size_t axis = 0; axis < last; ++axis) map.step(axis, axis) = 1;
  map.step(last, last + 1) = 1;
  for (size_t i = 0; i < 3; ++i) {
    const Shape shape = shape_of(operand(node, i));
    map.step(last, last) = shape.back();
    parts.push_back(view(rows, shape, map));
    map.offset[last] += shape[last] * shape.back();
  }
  return parts;
}

std::optional<Value> bias_of(Value node, size_t position) {
  if (node.graph->inputs(node.id).size() <= position) return std::nullopt;
  return operand(node, position);
}

std::vector<Value> gradients_by_scores(Value q, Value k, Value v, Value g,
                                       std::optional<Value> bias, AttentionOptions options) {
  const Scores s(q, k, v, g, bias, options);
  return {matmul(s.of_scores, k) * options.scale,
          matmul(transposed(s.of_scores), q) * options.scale, matmul(transposed(s.weights), g),
          s.of_scores};
}

std::vector<Value> attention_gradients(Value result, Value g, bool wants_bias) {
  const Value q = operand(result, 0), k = operand(result, 1), v = operand(result, 2);
  const std::optional<Value> bias = bias_of(result, 3);
  const AttentionOptions options = result.graph->attention_options(result.id);
  if (wants_bias) return gradients_by_scores(q, k, v, g, bias, options);
  std::vector inputs{q.id, k.id, v.id, g.id};
  if (bias) inputs.push_back(bias->id);
  return parts_of(emit(*q.graph, {Op::AttentionGrads, inputs, encode(options)}), result);
}

// A name that starts with `for_` is the gradient for that value of the backward pass.
std::vector<Value> second_attention_gradients(Value result, Value gradient) {
  const Value q = operand(result, 0), k = operand(result, 1), v = operand(result, 2);
  const Value g = operand(result, 3);
  const AttentionOptions options = result.graph->attention_options(result.id);
  const Scores s(q, k, v, g, bias_of(result, 4), options);
  const std::vector<Value> parts = parts_of(gradient, result);
  const Value for_dq = parts[0] * options.scale, for_dk = parts[1] * options.scale;
  const Value for_dv = parts[2];
  const auto sum_of_two = [](Value a, Value b, Value c, Value d) {
    const Value first = matmul(a, b);
    return first + matmul(c, d);
  };
  const Value for_ds = sum_of_two(for_dq, transposed(k), q, transposed(for_dk));
  const Value mean = row_sums(s.weights * for_ds);
  const Value for_dp = s.weights * (for_ds - mean);
  const Value for_p = matmul(g, transposed(for_dv)) + for_ds * s.centred - mean * s.of_weights;
  const Value for_scores = s.weights * (for_p - row_sums(s.weights * for_p));
  const Value scaled = for_scores * options.scale;
  return {sum_of_two(s.of_scores, for_dk, scaled, k),
          sum_of_two(transposed(s.of_scores), for_dq, transposed(scaled), q),
          matmul(transposed(for_dp), g), sum_of_two(s.weights, for_dv, for_dp, v), for_scores};
}

}  // namespace

Value conv_inputs(Value g, Value weight, const Shape& shape, const ConvOptions& options) {
  return convolution(Op::ConvInputs, g, weight, shape, options);
}

Value conv_weights(Value x, Value g, const Shape& shape, const ConvOptions& options) {
  return convolution(Op::ConvWeights, x, g, shape, options);
}

Value written_out(Op op, std::span<const Value> operands, AttentionOptions options) {
  const Value q = operands[0], k = operands[1], v = operands[2];
  const bool has_bias = operands.size() == (op == Op::Attention ? 4 : 5);
  const auto bias = has_bias ? std::optional(operands.back()) : std::nullopt;
  if (op == Op::Attention) return matmul(Scores::weights_of(q, k, bias, options), v);
  std::vector<Value> parts = gradients_by_scores(q, k, v, operands[3], bias, options);
  parts.pop_back();
  for (Value& part : parts) {
    Shape row(part.shape().begin(), part.shape().end() - 1);
    row.back() *= part.shape().back();
    part = reshape(part, row);
  }
  return concat(parts, q.rank() - 2);
}

std::vector<std::optional<Value>> product_gradients(Value result, Value gradient,
                                                    const std::vector<bool>& is_wanted) {
  gradient = relabel(gradient, result.shape());
  const auto each = [&](const auto& gradient_at) {
    std::vector<std::optional<Value>> gradients(is_wanted.size());
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (is_wanted[i]) gradients[i] = relabel(gradient_at(i), operand(result, i).shape());
    }
    return gradients;
  };
  const auto from = [&](const std::vector<Value>& all) {
    return each([&](size_t i) { return all[i]; });
  };
  switch (op_of(result)) {
    case Op::MatMul: return each([&](size_t i) { return matmul_gradient(result, gradient, i); });
    case Op::Conv:
    case Op::ConvInputs:
    case Op::ConvWeights:
      return each([&](size_t i) { return convolution_gradient(result, gradient, i); });
    case Op::Attention:
      return from(attention_gradients(result, gradient, is_wanted.size() > 3 && is_wanted[3]));
    case Op::AttentionGrads: return from(second_attention_gradients(result, gradient));
    default: throw NotDifferentiable{"a product has no gradient"};
  }
}

}  // namespace dy2st::graph
