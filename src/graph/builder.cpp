// The builder's leaves, pointwise ops, reductions and effects.
#include "graph/builder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "graph/attrs.h"
#include "graph/complex.h"
#include "graph/flow.h"
#include "graph/narrow.h"
#include "graph/operands.h"
#include "graph/rules.h"

namespace dy2st::graph {
namespace {

// Whether `x op c` is x for every x. In floating point only -0.0 is neutral for Add, since
// -0.0 + 0.0 is +0.0.
bool is_neutral(Op op, Scalar c) {
  switch (op) {
    case Op::Add: return c.bits == Scalar::of_float(c.dtype, -0.0).bits;
    case Op::Sub:
    case Op::ShiftLeft:
    case Op::ShiftRight:
    case Op::Or:
    case Op::Xor: return c.bits == 0;
    case Op::Mul:
    case Op::Div: return c.bits == Scalar::of_int(c.dtype, 1).bits;
    case Op::And: return c.bits == Scalar::of_int(c.dtype, -1).bits;
    default: return false;
  }
}

// Whether `x op c` is c for every x. Not so for a float times zero, which may be NaN or -0.0.
bool is_absorbing(Op op, Scalar c) {
  if (op == Op::Or) return c.bits == Scalar::of_int(c.dtype, -1).bits;
  return (op == Op::And || op == Op::Mul) && !is_float(c.dtype) && c.bits == 0;
}

// A power of two whose reciprocal is normal at either width, so that multiplying by it is exact.
bool has_exact_reciprocal(Scalar c) {
  int exponent = 0;
  return is_float(c.dtype) && std::fabs(std::frexp(c.as_float(), &exponent)) == 0.5 &&
         std::abs(exponent) < 120;
}

std::optional<Value> fold(Op op, Value x, Value y, const Type& type) {
  const std::optional<Scalar> a = as_constant(x), b = as_constant(y);
  if (a && b) return constant(*x.graph, evaluate(op, *a, *b), type.shape);
  const bool commutes =
      op != Op::Sub && op != Op::Div && op != Op::ShiftLeft && op != Op::ShiftRight;
  if (a && commutes && is_neutral(op, *a)) return y;
  if (a && is_absorbing(op, *a)) return x;
  if (b && is_neutral(op, *b)) return x;
  if (b && is_absorbing(op, *b)) return y;
  if (b && op == Op::Div && has_exact_reciprocal(*b)) return x * (1 / b->as_float());
  return std::nullopt;
}

// A sum of one term.
Value added_to_zero(Value x) { return x + 0.0; }

bool is_extreme(Op op) {
  return op == Op::Amin || op == Op::Amax || op == Op::CumMin || op == Op::CumMax;
}

// A Reduce or a Scan op on a narrow value.
Value accumulate_narrow(Op op, Value x, const std::function<Value(Value)>& accumulate) {
  if (is_extreme(op)) return from_sort_key(accumulate(sort_key(x)), x.dtype());
  return cast(accumulate(widen(x)), x.dtype());
}

}  // namespace

Value input(Graph& graph, DType dtype, const Shape& shape) {
  if (is_complex(dtype)) {
    Shape pairs = shape;
    pairs.emplace_back(2);
    return from_pairs(input(graph, widened(dtype), pairs));
  }
  const int64_t position[] = {std::ssize(graph.parameters)};
  const Value x = emit(graph, {Op::Input, {}, position, dtype, shape});
  graph.parameters.push_back(x.id);
  return x;
}

Value constant(Graph& graph, Scalar value, const Shape& shape) {
  return emit(graph, {Op::Constant, {}, {&value.bits, 1}, value.dtype, shape});
}

Value constant_like(Value like, double value) {
  const int64_t bits[] = {Scalar::of_float(like.dtype(), value).bits};
  return emit(*like.graph, {Op::Constant, {}, bits, like.dtype(), like.shape()});
}

Value literal(Graph& graph, DType dtype, const Shape& shape, std::span<const int64_t> bits) {
  if (is_complex(dtype)) return cast(literal(graph, widened(dtype), shape, bits), dtype);
  const Draft draft{Op::Literal, {}, bits, dtype, shape};
  const Type type = infer(graph, draft);
  if (!bits.empty() && std::ranges::adjacent_find(bits, std::not_equal_to<>()) == bits.end()) {
    return constant(graph, {dtype, bits[0]}, shape);
  }
  return emit(graph, draft, type);
}

Value iota(Graph& graph, const Shape& shape, size_t axis) {
  const int64_t attrs[] = {static_cast<int64_t>(axis)};
  const Draft draft{Op::Iota, {}, attrs, DType::Int64, shape};
  const Type type = infer(graph, draft);
  return surely(shape[axis] == 1) ? filled(graph, type, 0) : emit(graph, draft, type);
}

std::optional<Scalar> as_constant(Value x) {
  if (x.graph->op(x.id) != Op::Constant) return std::nullopt;
  return x.graph->constant(x.id);
}

Value apply(Op op, Value x) {
  require(info(op).kind == Kind::Pointwise && op != Op::Cast && info(op).arity == 1,
          "apply takes a pointwise op");
  if (is_complex(x.dtype())) return apply_complex(op, x, x);
  if (is_narrow(x.dtype())) return apply_narrow(op, x, x);
  Graph& graph = *x.graph;
  const Draft draft{op, {&x.id, 1}};
  const Type type = infer(graph, draft);
  if (const auto c = as_constant(x)) {
    // A Scalar does not keep all the bits of a NaN.
    const Scalar result = evaluate(op, *c, *c);
    if (op != Op::Bitcast || !std::isnan(result.as_float())) {
      return constant(graph, result, type.shape);
    }
  }
  const bool undoes_itself = op == Op::Neg || op == Op::Not || op == Op::Bitcast;
  if (undoes_itself && graph.op(x.id) == op) return {&graph, graph.inputs(x.id)[0]};
  return emit(graph, draft, type);
}

Value apply(Op op, Value x, Value y) {
  require(
      (info(op).kind == Kind::Pointwise || info(op).kind == Kind::Compare) && info(op).arity == 2,
      "apply takes a pointwise op");
  if (op == Op::Complex) return make_complex(x, y);
  if (x.dtype() == y.dtype() && is_complex(x.dtype())) return apply_complex(op, x, y);
  if (x.dtype() == y.dtype() && is_narrow(x.dtype())) return apply_narrow(op, x, y);
  std::array operands = {x, y};
  broadcast_together(operands);
  const NodeId inputs[] = {operands[0].id, operands[1].id};
  const Draft draft{op, inputs};
  const Type type = infer(*x.graph, draft);
  if (const auto folded = fold(op, operands[0], operands[1], type)) return *folded;
  return emit(*x.graph, draft, type);
}

Value where(Value condition, Value x, Value y) {
  if (x.dtype() == y.dtype() && widened(x.dtype()) != x.dtype()) {
    const auto pick = [&](Value a, Value b) { return where(condition, a, b); };
    if (is_complex(x.dtype())) return on_parts(pick, x, y);
    const Value first = widen(x);
    return cast(pick(first, widen(y)), x.dtype());
  }
  std::array operands = {condition, x, y};
  broadcast_together(operands);
  const NodeId inputs[] = {operands[0].id, operands[1].id, operands[2].id};
  const Draft draft{Op::Where, inputs};
  const Type type = infer(*x.graph, draft);
  if (const auto c = as_constant(condition)) return operands[c->bits != 0 ? 1 : 2];
  return inputs[1] == inputs[2] ? operands[1] : emit(*x.graph, draft, type);
}

Value pad(Value x, const Shape& low, const Shape& high, Scalar fill) {
  require(low.size() == x.rank() && high.size() == x.rank(), "pad needs amounts for each axis");
  require(fill.dtype == x.dtype(), "the fill has another dtype");
  if (is_complex(x.dtype())) {
    const Value real = pad(real_part(x), low, high, {widened(fill.dtype), fill.bits});
    return make_complex(real, pad(imaginary_part(x), low, high, {real.dtype(), 0}));
  }
  Shape shape(x.rank());
  for (size_t a = 0; a < shape.size(); ++a) shape[a] = low[a] + x.shape()[a] + high[a];
  std::vector<int64_t> attrs = encode(low);
  attrs.insert(attrs.begin(), fill.bits);
  const Draft draft{Op::Pad, {&x.id, 1}, attrs, {}, shape};
  const Type type = infer(*x.graph, draft);
  if (surely_equal(shape, x.shape())) return relabel(x, shape);
  const std::optional<Scalar> c = as_constant(x);
  if (is_empty(x) || (c && c->bits == fill.bits)) return constant(*x.graph, fill, shape);
  return emit(*x.graph, draft, type);
}

Value concat(std::span<const Value> parts, size_t axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  if (is_complex(parts[0].dtype())) {
    std::vector<Value> real, imaginary;
    for (const Value x : parts) {
      require_same_dtype(x, parts[0]);
      real.push_back(real_part(x));
      imaginary.push_back(imaginary_part(x));
    }
    const Value first = concat(real, axis);
    return make_complex(first, concat(imaginary, axis));
  }
  Graph& graph = *parts[0].graph;
  const int64_t attrs[] = {static_cast<int64_t>(axis)};
  std::vector<Value> operands(parts.begin(), parts.end());
  const size_t rank = parts[0].rank();
  for (const Value x : parts) require(x.rank() == rank, "the parts have different ranks");
  for (size_t a = 0; a < rank; ++a) {
    if (a == axis) continue;
    for (Value& x : std::span(operands).subspan(1)) unify(operands[0], a, x, a);
    for (Value& x : operands) x = with_size(x, a, operands[0].shape()[a]);
  }
  const Type type = infer(graph, {Op::Concat, ids(operands), attrs});
  std::erase_if(operands, [](Value x) { return is_empty(x); });
  if (operands.empty()) return filled(graph, type, 0);
  // A kernel has no loop along an axis of size 1 to share out, so the one part there is is picked.
  while (operands.size() > 1 && surely(type.shape[axis] == 1)) {
    const Value last = operands.back();
    operands.pop_back();
    operands.back() =
        cond(as_value(graph, last.shape()[axis] == 1), last, operands.back(), type.shape);
  }
  const Value whole =
      operands.size() == 1 ? operands[0] : emit(graph, {Op::Concat, ids(operands), attrs});
  return relabel(whole, type.shape);
}

Value gather(Value source, std::span<const Value> indices) {
  if (source.rank() == 0 && indices.empty()) return source;
  if (is_complex(source.dtype())) {
    return on_parts([&](Value part) { return gather(part, indices); }, source);
  }
  Graph& graph = *source.graph;
  std::vector<Value> operands(indices.begin(), indices.end());
  broadcast_together(operands);
  operands.insert(operands.begin(), source);
  const std::vector<NodeId> inputs = ids(operands);
  const Draft draft{Op::Gather, inputs};
  const Type type = infer(graph, draft);
  if (is_empty(source)) return filled(graph, type, 0);  // The caller's check fails.
  if (const auto c = as_constant(source)) return constant(graph, *c, type.shape);
  return emit(graph, draft, type);
}

Value reduce(Op op, Value x, std::span<const size_t> axes) {
  require(info(op).kind == Kind::Reduce, "reduce takes a Reduce op");
  const auto again = [&](Value y) { return reduce(op, y, axes); };
  if (is_narrow(x.dtype())) return accumulate_narrow(op, x, again);
  if (is_complex(x.dtype()) && op == Op::Sum) return on_parts(again, x);
  if (is_complex(x.dtype()) && op == Op::Prod) {
    for (const size_t axis : axes) {
      x = x.shape()[axis] == 0 ? cast(reduce(op, real_part(x), {&axis, 1}), x.dtype())
                               : complex_product(x, axis);
    }
    return x;
  }
  Graph& graph = *x.graph;
  std::vector<int64_t> attrs(axes.begin(), axes.end());
  std::ranges::sort(attrs);
  const Type type = infer(graph, {op, {&x.id, 1}, attrs});
  if (is_empty(x)) return filled(graph, type, op == Op::Prod ? 1 : 0);
  std::erase_if(attrs, [&](int64_t axis) { return identical(x.shape()[axis], 1); });
  if (attrs.empty()) return op == Op::Sum ? added_to_zero(x) : x;
  const std::optional<Scalar> c = as_constant(x);
  if (c && (op == Op::Amin || op == Op::Amax)) return constant(graph, *c, type.shape);
  if (c && op == Op::Sum && is_integer(type.dtype)) {
    Size terms = 1;
    for (const int64_t axis : attrs) terms *= x.shape()[axis];
    return constant(graph, *c, type.shape) * cast(as_value(graph, terms), type.dtype);
  }
  return emit(graph, {op, {&x.id, 1}, attrs}, type);
}

Value scan(Op op, Value x, size_t axis) {
  require(info(op).kind == Kind::Scan, "scan takes a Scan op");
  const auto again = [&](Value y) { return scan(op, y, axis); };
  if (is_narrow(x.dtype())) return accumulate_narrow(op, x, again);
  if (is_complex(x.dtype()) && op == Op::CumSum) return on_parts(again, x);
  const int64_t attrs[] = {static_cast<int64_t>(axis)};
  const Draft draft{op, {&x.id, 1}, attrs};
  const Type type = infer(*x.graph, draft);
  if (!surely(x.shape()[axis] == 1)) return emit(*x.graph, draft, type);
  return op == Op::CumSum ? added_to_zero(x) : x;
}

static void add_check(Value condition, std::span<const int64_t> attrs) {
  const Draft draft{Op::Check, {&condition.id, 1}, attrs};
  const Type type = infer(*condition.graph, draft);
  const std::optional<Scalar> c = as_constant(condition);
  if (!is_empty(condition) && !(c && c->bits != 0)) emit(*condition.graph, draft, type);
}

void check(Value condition) { add_check(condition, {}); }

void check_indices(Value condition) {
  static constexpr int64_t kOfIndices[] = {1};
  add_check(condition, std::span(kOfIndices, condition.rank() > 0 ? 1 : 0));
}

void watch(Value result, Value condition) {
  // No flag tells of what was folded, or of what took several steps.
  if (as_constant(condition) || as_constant(result) || widened(result.dtype()) != result.dtype()) {
    return check(condition);
  }
  const NodeId inputs[] = {result.id, relabel(condition, result.shape()).id};
  if (!is_empty(result)) emit(*result.graph, {Op::Watch, inputs});
}

Value call(Graph& graph, size_t number, std::span<const Value> operands) {
  const int64_t attrs[] = {static_cast<int64_t>(number), static_cast<int64_t>(graph.size())};
  return emit(graph, {Op::Call, ids(operands), attrs});
}

Value pure_call(Graph& graph, size_t number, std::span<const Value> operands) {
  const int64_t attrs[] = {static_cast<int64_t>(number), ~static_cast<int64_t>(graph.size())};
  return emit(graph, {Op::Call, ids(operands), attrs});
}

Value result(Value call, size_t position, DType dtype, const Shape& shape) {
  const int64_t attrs[] = {static_cast<int64_t>(position)};
  return emit(*call.graph, {Op::Result, {&call.id, 1}, attrs, dtype, shape});
}

}  // namespace dy2st::graph
