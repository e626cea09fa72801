// The builder's primitives of Kind::Product.
#include <array>

#include "graph/attrs.h"
#include "graph/complex.h"
#include "graph/narrow.h"
#include "graph/operands.h"

namespace dy2st::graph {
namespace {

// Whether a product would first have to make a wide copy of it, each element of which is read once.
bool is_widened_for_one_use(Value matrix) {
  Value source = matrix;
  while (op_of(source) == Op::View || op_of(source) == Op::Reshape || op_of(source) == Op::Rule)
    source = operand(source);
  return op_of(source) == Op::Cast && is_narrow(operand(source).dtype()) &&
         surely(element_count(matrix.shape()) <= element_count(source.shape()));
}

// Each row's pairs, as one row of twice the length.
Value interleaved(Value z) {
  Shape shape = shape_of(z);
  shape.back() *= 2;
  return reshape(as_pairs(z), shape);
}

// One real product that reads the larger operand as it lies in memory, in pairs.
Value complex_matmul(Value a, Value b, const Shape& shape) {
  const size_t rows = a.rank() - 2;
  const Size m = shape[rows], k = b.shape()[rows], n = shape.back();
  const auto from_interleaved = [&](Value x) {
    Shape pairs = shape;
    pairs.emplace_back(2);
    return from_pairs(reshape(x, pairs));
  };
  const auto times_i = [](Value z) { return make_complex(-imaginary_part(z), real_part(z)); };
  if (m.hint() < n.hint()) {
    const Value both =
        matmul(concat(std::array{real_part(a), imaginary_part(a)}, rows), interleaved(b));
    const Value of_real = from_interleaved(slice(both, rows, 0, m));
    return of_real + times_i(from_interleaved(slice(both, rows, m, m)));
  }
  // Each row of b is followed by i times itself, which the imaginary parts of a will meet.
  Shape doubled = shape_of(b);
  doubled[rows] = 2 * k;
  doubled.back() = 2 * n;
  const Value right =
      reshape(concat(std::array{interleaved(b), interleaved(times_i(b))}, rows + 1), doubled);
  return from_interleaved(matmul(interleaved(a), right));
}

// With the last batch axes, where b has only one matrix, folded into the rows of a. The gradient
// for b is then one deeper product, and not a batch of them and a sum.
std::optional<Value> with_batch_as_rows(Value a, Value b) {
  if (a.rank() < 3 || b.rank() < 2) return std::nullopt;
  Shape left = shape_of(a), right = shape_of(b), rows = {left.end()[-2]};
  while (left.size() > 2 && (right.size() == 2 || surely(right.end()[-3] == 1))) {
    rows.insert(rows.begin(), left.end()[-3]);
    left.erase(left.end() - 3);
    if (right.size() > 2) right.erase(right.end() - 3);
  }
  if (rows.size() == 1) return std::nullopt;
  left.end()[-2] = element_count(rows);
  const Value tall = reshape(a, left), product = matmul(tall, reshape(b, right));
  Shape shape = shape_of(product);
  shape.insert(shape.erase(shape.end() - 2), rows.begin(), rows.end());
  return reshape(product, shape);
}

// Positions along the last axis. They are 0 when that axis is empty.
Value positions(Op op, Value x, std::span<const int64_t> attrs, Size count) {
  require(x.rank() > 0, "a scalar has no positions");
  Shape shape(x.shape().begin(), x.shape().end());
  shape.back() = count;
  const Draft draft{op, {&x.id, 1}, attrs, {}, shape};
  const Type type = infer(*x.graph, draft);
  return is_empty(x) ? filled(*x.graph, type, 0) : emit(*x.graph, draft, type);
}

}  // namespace

Value summed_products(Value a, Value b) {
  Shape shape = shape_of(a);
  shape.back() = b.shape().back();
  const size_t rank = a.rank();
  Shape terms = shape_of(a);
  terms.push_back(shape.back());
  IndexMap of_a(rank, rank + 1), of_b(rank, rank + 1);
  for (size_t s = 0; s < rank; ++s) of_a.step(s, s) = of_b.step(s, s + 2 < rank ? s : s + 1) = 1;
  const Value left = view(a, terms, of_a);
  return reshape(reduce(Op::Sum, left * view(b, terms, of_b), std::array{rank - 1}), shape);
}

Value matmul(Value a, Value b) {
  require_same_dtype(a, b);
  const DType dtype = a.dtype();
  if (is_narrow(dtype) || dtype == DType::Bool) {
    const DType wide = dtype == DType::Bool ? DType::Int64 : widened(dtype);
    const Value left = cast(a, wide);
    return cast(matmul(left, cast(b, wide)), dtype);
  }
  if (a.graph->rule_orders > 0) {
    if (const std::optional<Value> product = with_batch_as_rows(a, b)) return *product;
  }
  std::array operands = {a, b};
  broadcast_batches(operands);
  a = operands[0];
  b = operands[1];
  const size_t last = a.rank() - 1;
  unify(a, last, b, last - 1);
  Shape shape = shape_of(a);
  shape.back() = b.shape().back();
  if (is_empty(a) || is_empty(b)) return filled(*a.graph, {dtype, shape}, 0);

  // A product with a vector is bound by memory, so what fuses with its loads is free.
  const bool is_row = surely(shape[last - 1] == 1), is_column = surely(shape[last] == 1);
  if (is_integer(dtype) || (is_row && (is_complex(dtype) || is_widened_for_one_use(b))) ||
      (is_column && (is_complex(dtype) || is_widened_for_one_use(a)))) {
    return summed_products(a, b);
  }
  if (is_complex(dtype)) return complex_matmul(a, b, shape);
  const NodeId inputs[] = {a.id, b.id};
  return emit(*a.graph, {Op::MatMul, inputs});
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
  return positions(Op::ArgSort, sort_key(x), attrs, count);
}

Value nonzero(Value mask, Size count) { return positions(Op::NonZero, mask, {}, count); }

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

Value scatter(Value base, Value rows, Value source, Combine combine, const Grouping& grouping) {
  const Value plain = scatter(base, rows, source, combine);
  if (plain.id == base.id || op_of(plain) != Op::Scatter) return plain;
  std::vector inputs{operand(plain, 0), operand(plain, 1), operand(plain, 2)};
  for (const Value x : {grouping.starts, grouping.counts})
    inputs.push_back(relabel(x, plain.shape().first(1)));
  for (const Value x : {grouping.order, grouping.others, grouping.sorted_others})
    inputs.push_back(relabel(x, inputs[1].shape()));
  return emit(*base.graph, {Op::Scatter, ids(inputs), base.graph->attrs(plain.id)});
}

}  // namespace dy2st::graph
