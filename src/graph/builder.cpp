// All of builder.h but what is in views.cpp and size_values.cpp.
#include "graph/builder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "graph/attrs.h"
#include "graph/flow.h"
#include "graph/rules.h"

namespace dy2st::graph {
namespace {

bool is_empty(Value x) { return graph::is_empty(x.shape()); }

Value filled(Graph& graph, const Type& type, int64_t value) {
  return constant(graph, Scalar::of_int(type.dtype, value), type.shape);
}

Value with_size(Value x, size_t axis, Size size) {
  if (identical(x.shape()[axis], size)) return x;
  Shape shape(x.shape().begin(), x.shape().end());
  shape[axis] = size;
  return relabel(x, shape);
}

// Of two sizes that are equal, the form that both are to take.
Size common_form(Size a, Size b) {
  if (identical(a, b)) return a;
  a = resolved(a);
  b = resolved(b);
  return b.is_constant() || (!a.is_known_at_entry() && b.is_known_at_entry()) ? b : a;
}

// Gives an axis of each of two values one size.
void unify(Value& x, size_t x_axis, Value& y, size_t y_axis) {
  const Size a = x.shape()[x_axis], b = y.shape()[y_axis];
  require(expect(a == b), "sizes disagree");
  x = with_size(x, x_axis, common_form(a, b));
  y = with_size(y, y_axis, common_form(a, b));
}

std::optional<Size> broadcast_sizes(Size a, Size b) {
  if (identical(a, b) || (stretches(b, a) && expect(b == 1))) return a;
  if (stretches(a, b) && expect(a == 1)) return b;
  if (expect(a == b)) return common_form(a, b);
  if (expect(a == 1)) return b;
  return expect(b == 1) ? std::optional(a) : std::nullopt;
}

Shape must_broadcast(std::span<const Size> a, std::span<const Size> b) {
  std::optional<Shape> shape = broadcast_shapes(a, b);
  require(shape.has_value(), "shapes do not broadcast");
  return std::move(*shape);
}

void broadcast_together(std::span<Value> values) {
  const auto differ = [](Value a, Value b) { return !identical(a.shape(), b.shape()); };
  if (std::ranges::adjacent_find(values, differ) == values.end()) return;
  Shape shape;
  for (const Value x : values) shape = must_broadcast(shape, x.shape());
  for (Value& x : values) x = broadcast_to(x, shape);
}

// Broadcasts all but the last two axes.
void broadcast_batches(std::span<Value> matrices) {
  Shape batch;
  for (const Value x : matrices) {
    require(x.rank() >= 2, "an operand of a product is not a matrix");
    batch = must_broadcast(batch, x.shape().first(x.rank() - 2));
  }
  for (Value& x : matrices) {
    Shape shape = batch;
    shape.insert(shape.end(), x.shape().end() - 2, x.shape().end());
    x = broadcast_to(x, shape);
  }
}

std::vector<NodeId> ids(std::span<const Value> values) {
  std::vector<NodeId> result(values.size());
  std::ranges::transform(values, result.begin(), &Value::id);
  return result;
}

// Whether `x op c` is x for every x. In floating point only -0.0 is neutral for Add, since
// -0.0 + 0.0 is +0.0.
bool is_neutral(Op op, Scalar c) {
  switch (op) {
    case Op::Add: return c.bits == Scalar::of_float(c.dtype, -0.0).bits;
    case Op::Sub:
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
  const bool commutes = op != Op::Sub && op != Op::Div;
  if (a && commutes && is_neutral(op, *a)) return y;
  if (a && is_absorbing(op, *a)) return x;
  if (b && is_neutral(op, *b)) return x;
  if (b && is_absorbing(op, *b)) return y;
  if (b && op == Op::Div && has_exact_reciprocal(*b)) return x * (1 / b->as_float());
  return std::nullopt;
}

// A sum of one term.
Value added_to_zero(Value x) { return x + 0.0; }

// Positions along the last axis. `if_none` is what they are when that axis is empty.
Value positions(Op op, Value x, std::span<const int64_t> attrs, Size count, int64_t if_none) {
  require(x.rank() > 0, "a scalar has no positions");
  Shape shape(x.shape().begin(), x.shape().end());
  shape.back() = count;
  const Draft draft{op, {&x.id, 1}, attrs, {}, shape};
  const Type type = infer(*x.graph, draft);
  return is_empty(x) ? filled(*x.graph, type, if_none) : emit(*x.graph, draft, type);
}

}  // namespace

Value input(Graph& graph, DType dtype, const Shape& shape) {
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

std::optional<Shape> broadcast_shapes(std::span<const Size> a, std::span<const Size> b) {
  if (a.size() < b.size()) std::swap(a, b);
  Shape shape(a.begin(), a.end());
  for (size_t i = 0; i < b.size(); ++i) {
    Size& size = shape[a.size() - b.size() + i];
    const std::optional<Size> common = broadcast_sizes(size, b[i]);
    if (!common) return std::nullopt;
    size = *common;
  }
  return shape;
}

Value apply(Op op, Value x) {
  require(info(op).kind == Kind::Pointwise && op != Op::Cast, "apply takes a pointwise op");
  Graph& graph = *x.graph;
  const Draft draft{op, {&x.id, 1}};
  const Type type = infer(graph, draft);
  if (const auto c = as_constant(x)) return constant(graph, evaluate(op, *c, *c), type.shape);
  const bool undoes_itself = op == Op::Neg || op == Op::Not;
  if (undoes_itself && graph.op(x.id) == op) return {&graph, graph.inputs(x.id)[0]};
  return emit(graph, draft, type);
}

Value apply(Op op, Value x, Value y) {
  require(info(op).kind == Kind::Pointwise || info(op).kind == Kind::Compare,
          "apply takes a pointwise op");
  std::array operands = {x, y};
  broadcast_together(operands);
  const NodeId inputs[] = {operands[0].id, operands[1].id};
  const Draft draft{op, inputs};
  const Type type = infer(*x.graph, draft);
  if (const auto folded = fold(op, operands[0], operands[1], type)) return *folded;
  return emit(*x.graph, draft, type);
}

Value where(Value condition, Value x, Value y) {
  std::array operands = {condition, x, y};
  broadcast_together(operands);
  const NodeId inputs[] = {operands[0].id, operands[1].id, operands[2].id};
  const Draft draft{Op::Where, inputs};
  const Type type = infer(*x.graph, draft);
  if (const auto c = as_constant(condition)) return operands[c->bits != 0 ? 1 : 2];
  return inputs[1] == inputs[2] ? operands[1] : emit(*x.graph, draft, type);
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Graph& graph = *x.graph;
  const Draft draft{Op::Cast, {&x.id, 1}, {}, dtype};
  const Type type = infer(graph, draft);
  if (const auto c = as_constant(x)) return constant(graph, convert(*c, dtype), type.shape);
  // Every dtype holds a Bool exactly, so the step in between changes nothing.
  if (graph.op(x.id) == Op::Cast && graph.dtype(graph.inputs(x.id)[0]) == DType::Bool) {
    return cast({&graph, graph.inputs(x.id)[0]}, dtype);
  }
  return emit(graph, draft, type);
}

Value pad(Value x, const Shape& low, const Shape& high, Scalar fill) {
  require(low.size() == x.rank() && high.size() == x.rank(), "pad needs amounts for each axis");
  require(fill.dtype == x.dtype(), "the fill has another dtype");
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
  const int64_t attrs[] = {static_cast<int64_t>(axis)};
  const Draft draft{op, {&x.id, 1}, attrs};
  const Type type = infer(*x.graph, draft);
  if (!surely(x.shape()[axis] == 1)) return emit(*x.graph, draft, type);
  return op == Op::CumSum ? added_to_zero(x) : x;
}

Value make_complex(Value /*real*/, Value /*imaginary*/) {
  throw InternalError("the builder has no complex numbers");
}

Value matmul(Value a, Value b) {
  std::array operands = {a, b};
  broadcast_batches(operands);
  const size_t last = operands[0].rank() - 1;
  unify(operands[0], last, operands[1], last - 1);
  const NodeId inputs[] = {operands[0].id, operands[1].id};
  const Draft draft{Op::MatMul, inputs};
  const Type type = infer(*a.graph, draft);
  return is_empty(a) ? filled(*a.graph, type, 0) : emit(*a.graph, draft, type);
}

Value attention(Value q, Value k, Value v, std::optional<Value> bias, AttentionOptions options) {
  Graph& graph = *q.graph;
  std::vector<Value> operands = {q, k, v};
  broadcast_batches(operands);
  const size_t last = operands[0].rank() - 1;
  unify(operands[0], last, operands[1], last);
  unify(operands[1], last - 1, operands[2], last - 1);
  if (bias) {
    Shape scores(operands[0].shape().begin(), operands[0].shape().end());
    scores.back() = operands[1].shape()[last - 1];
    operands.push_back(broadcast_to(*bias, scores));
  }
  const std::vector<int64_t> attrs = encode(options);
  const Type type = infer(graph, {Op::Attention, ids(operands), attrs});
  if (is_empty(v)) return filled(graph, type, 0);
  if (surely(q.shape().back() == 0)) {
    // A head of no width scores zero, as a head of one zero does.
    Shape low(type.shape.size()), high = low;
    high.back() = 1;
    for (const int i : {0, 1}) operands[i] = pad(operands[i], low, high, {type.dtype, 0});
  }
  return emit(graph, {Op::Attention, ids(operands), attrs}, type);
}

Value conv(Value x, Value weight, const ConvOptions& options) {
  require(options.padding.size() == options.stride.size() &&
              options.dilation.size() == options.stride.size(),
          "the options of a convolution have different ranks");
  require(x.rank() > 1 && weight.rank() > 1, "an operand of a convolution has no channels");
  x = with_size(x, 1, weight.shape()[1] * options.groups);
  const NodeId inputs[] = {x.id, weight.id};
  const std::vector<int64_t> attrs = encode(options);
  const Draft draft{Op::Conv, inputs, attrs};
  const Type type = infer(*x.graph, draft);
  return is_empty(x) ? filled(*x.graph, type, 0) : emit(*x.graph, draft, type);
}

Value argsort(Value x, bool descending, Size count) {
  const int64_t attrs[] = {descending};
  return positions(Op::ArgSort, x, attrs, count, 0);
}

Value last_positions(Value indices, Size count) {
  return positions(Op::LastPositions, indices, {}, count, -1);
}

Value nonzero(Value mask, Size count) { return positions(Op::NonZero, mask, {}, count, 0); }

void check(Value condition) {
  const Draft draft{Op::Check, {&condition.id, 1}};
  const Type type = infer(*condition.graph, draft);
  const std::optional<Scalar> c = as_constant(condition);
  if (!is_empty(condition) && !(c && c->bits != 0)) emit(*condition.graph, draft, type);
}

}  // namespace dy2st::graph
