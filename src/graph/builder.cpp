// All of builder.h but what is in views.cpp, size_values.cpp, narrow.cpp and complex.cpp.
#include "graph/builder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "graph/attrs.h"
#include "graph/complex.h"
#include "graph/flow.h"
#include "graph/narrow.h"
#include "graph/pure_call.h"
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

void require_same_dtype(Value x, Value y) { require(x.dtype() == y.dtype(), "dtypes disagree"); }

bool is_extreme(Op op) {
  return op == Op::Amin || op == Op::Amax || op == Op::CumMin || op == Op::CumMax;
}

// A Reduce or a Scan op on a narrow value.
Value accumulate_narrow(Op op, Value x, const std::function<Value(Value)>& accumulate) {
  if (is_extreme(op)) return from_sort_key(accumulate(sort_key(x)), x.dtype());
  return cast(accumulate(widen(x)), x.dtype());
}

// For matrices of integers whose other sizes agree.
Value summed_products(Value a, Value b, const Shape& shape) {
  const size_t rank = a.rank();
  Shape terms = shape_of(a);
  terms.push_back(shape.back());
  IndexMap of_a(rank, rank + 1), of_b(rank, rank + 1);
  for (size_t s = 0; s < rank; ++s) of_a.step(s, s) = of_b.step(s, s + 2 < rank ? s : s + 1) = 1;
  const Value left = view(a, terms, of_a);
  return reshape(reduce(Op::Sum, left * view(b, terms, of_b), std::array{rank - 1}), shape);
}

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

Value matmul(Value a, Value b) {
  require_same_dtype(a, b);
  const DType dtype = a.dtype();
  if (is_complex(dtype)) return bilinear(matmul, a, b);
  if (is_narrow(dtype) || dtype == DType::Bool) {
    const DType wide = dtype == DType::Bool ? DType::Int64 : widened(dtype);
    const Value left = cast(a, wide);
    return cast(matmul(left, cast(b, wide)), dtype);
  }
  std::array operands = {a, b};
  broadcast_batches(operands);
  const size_t last = operands[0].rank() - 1;
  unify(operands[0], last, operands[1], last - 1);
  if (is_integer(dtype)) {
    Shape shape = shape_of(operands[0]);
    shape.back() = operands[1].shape().back();
    return summed_products(operands[0], operands[1], shape);
  }
  const NodeId inputs[] = {operands[0].id, operands[1].id};
  const Draft draft{Op::MatMul, inputs};
  const Type type = infer(*a.graph, draft);
  return is_empty(a) ? filled(*a.graph, type, 0) : emit(*a.graph, draft, type);
}

Value attention(Value q, Value k, Value v, std::optional<Value> bias, AttentionOptions options) {
  if (const DType dtype = q.dtype(); is_narrow(dtype)) {
    for (Value* x : {&q, &k, &v}) *x = widen(*x);
    if (bias) bias = widen(*bias);
    return cast(attention(q, k, v, bias, options), dtype);
  }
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
  require_same_dtype(x, weight);
  if (is_complex(x.dtype())) {
    return bilinear([&](Value a, Value b) { return conv(a, b, options); }, x, weight);
  }
  if (is_narrow(x.dtype())) {
    const Value wide = widen(x);
    return cast(conv(wide, widen(weight), options), x.dtype());
  }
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
  return positions(Op::ArgSort, sort_key(x), attrs, count, 0);
}

Value last_positions(Value indices, Size count) {
  return positions(Op::LastPositions, indices, {}, count, -1);
}

Value nonzero(Value mask, Size count) { return positions(Op::NonZero, mask, {}, count, 0); }

Value search(Value sorted, Value values, bool is_right) {
  require_same_dtype(sorted, values);
  require(sorted.rank() == values.rank(), "ranks disagree");
  for (Value* x : {&sorted, &values}) {
    *x = x->dtype() == DType::Bool ? cast(*x, DType::Int32) : sort_key(*x);
  }
  for (size_t a = 0; a + 1 < sorted.rank(); ++a) unify(sorted, a, values, a);
  const NodeId inputs[] = {sorted.id, values.id};
  const int64_t attrs[] = {is_right};
  const Draft draft{Op::Search, inputs, attrs};
  const Type type = infer(*sorted.graph, draft);
  return is_empty(sorted) ? filled(*sorted.graph, type, 0) : emit(*sorted.graph, draft, type);
}

Value scatter(Value base, Value rows, Value source, Combine combine) {
  require_same_dtype(base, source);
  const auto again = [&](Value x, Value y) { return scatter(x, rows, y, combine); };
  if (is_complex(base.dtype()) && (combine == Combine::Replace || combine == Combine::Add)) {
    return on_parts(again, base, source);
  }
  if (base.dtype() == DType::UInt64 && (combine == Combine::Min || combine == Combine::Max)) {
    const Value key = sort_key(base);
    return from_sort_key(again(key, sort_key(source)), DType::UInt64);
  }
  require(base.rank() == 2 && rows.rank() == 1 && source.rank() == 2, "ranks are wrong");
  unify(rows, 0, source, 0);
  source = with_size(source, 1, base.shape()[1]);
  const NodeId inputs[] = {base.id, rows.id, source.id};
  const int64_t attrs[] = {static_cast<int64_t>(combine)};
  const Draft draft{Op::Scatter, inputs, attrs};
  const Type type = infer(*base.graph, draft);
  return is_empty(source) ? base : emit(*base.graph, draft, type);
}

void check(Value condition) {
  const Draft draft{Op::Check, {&condition.id, 1}};
  const Type type = infer(*condition.graph, draft);
  const std::optional<Scalar> c = as_constant(condition);
  if (!is_empty(condition) && !(c && c->bits != 0)) emit(*condition.graph, draft, type);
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
