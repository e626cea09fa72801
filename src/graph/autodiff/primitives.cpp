#include "graph/autodiff/primitives.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "graph/autodiff/copier.h"
#include "graph/autodiff/movement.h"
#include "graph/autodiff/products.h"
#include "graph/autodiff/sweep.h"
#include "graph/operands.h"

namespace dy2st::graph {
namespace {

[[noreturn]] void give_up(Value node) {
  throw NotDifferentiable{std::string(info(op_of(node)).name) + " has no gradient"};
}

Value equal(Value x, Value y) { return apply(Op::Eq, x, y); }
Value is_zero(Value x) { return equal(x, constant_like(x, 0)); }
Value zero_where(Value condition, Value x) { return where(condition, constant_like(x, 0), x); }

Value of_unary(Value y, Value g) {
  const Value x = operand(y);
  const auto bell = [&] { return 2 * std::numbers::inv_sqrtpi * apply(Op::Exp, -(x * x)) * g; };
  switch (op_of(y)) {
    case Op::Cast: return cast(g, x.dtype());
    case Op::Neg: return -g;
    case Op::Abs: return g * (cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()));
    case Op::Floor:
    case Op::Ceil:
    case Op::Round:
    case Op::Trunc: return constant_like(g, 0);
    case Op::Sqrt: return g / (2 * y);
    case Op::Exp: return g * y;
    case Op::Expm1: return g * (y + 1);
    case Op::Log: return g / x;
    case Op::Log1p: return g / (x + 1);
    case Op::Log2: return g / (x * std::numbers::ln2);
    case Op::Log10: return g / (x * std::numbers::ln10);
    case Op::Tanh: return g * (1 - y * y);
    case Op::Erf: return bell();
    case Op::Erfc: return -bell();
    case Op::Sin: return g * apply(Op::Cos, x);
    case Op::Cos: return g * -apply(Op::Sin, x);
    default: give_up(y);
  }
}

Value of_binary(Value y, Value g, bool is_first) {
  const Value a = operand(y, 0), b = operand(y, 1);
  const Value own = is_first ? a : b, other = is_first ? b : a;
  switch (op_of(y)) {
    case Op::Add: return g;
    case Op::Sub: return is_first ? g : -g;
    case Op::Mul: return g * other;
    case Op::Div: return is_first ? g / b : -g * (y / b);
    case Op::Pow: return is_first ? base_gradient(g, a, b, b - 1) : exponent_gradient(g, a, b, y);
    case Op::Atan2: {
      const Value square = a * a + b * b;
      return g * (is_first ? b : -a) * zero_where(is_zero(square), 1 / square);
    }
    case Op::Fmod: return is_first ? g : -g * apply(Op::Trunc, a / b);
    case Op::Min: return zero_where(own > other, where(equal(a, b), g / 2, g));
    case Op::Max: return zero_where(own < other, where(equal(a, b), g / 2, g));
    default: give_up(y);
  }
}

Value reversed(Value x, size_t axis) {
  return slice(x, axis, x.shape()[axis] - 1, x.shape()[axis], -1);
}

Value of_reduction(Value y, Value g) {
  const Value x = operand(y);
  const std::vector<size_t> axes(y.graph->attrs(y.id).begin(), y.graph->attrs(y.id).end());
  // Not broadcast_to, which would have to decide whether a symbolic size is 1.
  const auto spread = [&](Value reduced) {
    IndexMap map(x.rank(), x.rank());
    for (size_t a = 0; a < x.rank(); ++a) map.step(a, a) = std::ranges::count(axes, a) == 0 ? 1 : 0;
    return view(reduced, shape_of(x), map);
  };
  const auto count = [&](Value flags) { return reduce(Op::Sum, cast(flags, x.dtype()), axes); };
  switch (op_of(y)) {
    case Op::Sum: return spread(g);
    case Op::Amin:
    case Op::Amax: {
      const Value is_chosen = equal(x, spread(y));
      return spread(g / count(is_chosen)) * cast(is_chosen, x.dtype());
    }
    case Op::Prod: {
      if (is_empty(x)) return x;
      // A factor that is set apart is never divided by. Zeros are, and so is the least of a row
      // if there is a zero anywhere, since eager's second derivative is then free of cancellation.
      std::vector<size_t> all(x.rank());
      std::iota(all.begin(), all.end(), 0);
      const Value has_no_zero = is_zero(reduce(Op::Sum, cast(is_zero(x), x.dtype()), all));
      const Value size = apply(Op::Abs, x);
      const Value is_least = equal(size, spread(reduce(Op::Amin, size, axes)));
      const Value is_apart = is_zero(x) | (is_least & (spread(count(is_least)) < 2) & ~has_no_zero);
      const Value factors = where(is_apart, constant_like(x, 1), x);
      const Value others = spread(count(is_apart)) - cast(is_apart, x.dtype());
      // One other zero stays in as a factor, for the sake of the second derivative.
      const Value apart = zero_where(~is_apart, x);
      const Value last =
          where(is_zero(others), constant_like(x, 1),
                zero_where(others > 1, spread(reduce(Op::Sum, apart, axes)) - apart));
      // Otherwise a second derivative comes back by way of the result, as eager's does.
      return spread(g * where(has_no_zero, y, reduce(Op::Prod, factors, axes))) / factors * last;
    }
    case Op::CumSum: return reversed(cumsum(reversed(g, axes[0]), axes[0]), axes[0]);
    default: give_up(y);
  }
}

void follow_rule(Value node, Value gradient, const Receiver& receiver) {
  Graph& graph = *node.graph;
  const std::span<const NodeId> inputs = graph.inputs(node.id);
  std::vector<NodeId> wanted;
  for (size_t i = 3; i < inputs.size(); i += 2) {
    if (receiver.wants(inputs[i])) wanted.push_back(inputs[i + 1]);
  }
  Copier copier(graph, graph);
  copier.replace(inputs[1], gradient);
  copier.replace(inputs[2], node);
  const auto is_older = [&](NodeId id) { return id <= inputs[2]; };
  for (const NodeId id : closure(graph, wanted, true, is_older)) copier.copy(id);
  for (size_t i = 3; i < inputs.size(); i += 2) {
    if (receiver.wants(inputs[i])) receiver.takes(inputs[i], copier[inputs[i + 1]], {});
  }
}

}  // namespace

Value base_gradient(Value g, Value base, Value exponent, Value lowered) {
  return zero_where(is_zero(exponent), g * (exponent * apply(Op::Pow, base, lowered)));
}

Value exponent_gradient(Value g, Value base, Value exponent, Value power) {
  return g * zero_where(is_zero(base) & (exponent >= 0), power * apply(Op::Log, base));
}

void pass_back(Value node, Value gradient, const Receiver& receiver) {
  const Op op = op_of(node);
  const Kind kind = info(op).kind;
  if (op == Op::Rule) return follow_rule(node, gradient, receiver);
  if (kind == Kind::Movement || op == Op::Scatter) return move_back(node, gradient, receiver);
  const std::span<const NodeId> inputs = node.graph->inputs(node.id);
  std::vector<bool> is_wanted;
  for (const NodeId input : inputs) is_wanted.push_back(receiver.wants(input));
  std::vector<std::optional<Value>> products;
  if (kind == Kind::Product) products = product_gradients(node, gradient, is_wanted);

  const auto gradient_of = [&](size_t i) {
    if (kind == Kind::Product) return products[i].value();
    if (kind == Kind::Reduce || kind == Kind::Scan) return of_reduction(node, gradient);
    if (kind != Kind::Pointwise) give_up(node);
    if (op == Op::Where) return zero_where(i == 1 ? ~operand(node) : operand(node), gradient);
    return inputs.size() == 1 ? of_unary(node, gradient) : of_binary(node, gradient, i == 0);
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_wanted[i]) receiver.takes(inputs[i], gradient_of(i), {});
  }
}

}  // namespace dy2st::graph
