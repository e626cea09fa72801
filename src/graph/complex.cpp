#include "graph/complex.h"

#include <array>
#include <functional>

#include "graph/rules.h"

namespace dy2st::graph {
namespace {

Value part_of(Value z, size_t which) {
  Graph& graph = *z.graph;
  if (graph.op(z.id) == Op::Complex) return {&graph, graph.inputs(z.id)[which]};
  return constant(graph, {widened(z.dtype()), which == 0 ? graph.constant(z.id).bits : 0},
                  shape_of(z));
}

// The pairs, if both parts are views that take the same steps through one source.
std::optional<Value> pairs_in_place(Value real, Value imaginary, const Shape& shape) {
  Graph& graph = *real.graph;
  if (graph.op(real.id) != Op::View || graph.op(imaginary.id) != Op::View ||
      graph.inputs(real.id)[0] != graph.inputs(imaginary.id)[0]) {
    return std::nullopt;
  }
  const IndexMap first = graph.index_map(real.id), second = graph.index_map(imaginary.id);
  if (!identical(first.steps, second.steps)) return std::nullopt;
  IndexMap map(first.offset.size(), shape.size());
  map.offset = first.offset;
  for (size_t s = 0; s < map.offset.size(); ++s) {
    for (size_t v = 0; v < real.rank(); ++v) map.step(s, v) = first.step(s, v);
    map.step(s, real.rank()) = second.offset[s] - first.offset[s];
    if (!map.step(s, real.rank()).is_constant()) return std::nullopt;
  }
  return view({&graph, graph.inputs(real.id)[0]}, shape, map);
}

IndexMap along_leading_axes(size_t source_rank, size_t view_rank) {
  IndexMap map(source_rank, view_rank);
  for (size_t a = 0; a < source_rank && a < view_rank; ++a) map.step(a, a) = 1;
  return map;
}

// Smith's method, which scales by the larger part of the divisor so as not to overflow early.
Value quotient(Value x, Value y) {
  const Value a = real_part(x), b = imaginary_part(x), c = real_part(y), d = imaginary_part(y);
  const Value is_flat = apply(Op::Abs, d) <= apply(Op::Abs, c);
  const Value larger = where(is_flat, c, d), smaller = where(is_flat, d, c);
  const Value is_zero = is_flat & apply(Op::Eq, c, constant_like(c, 0));
  const Value ratio = smaller / larger;
  const Value scale = 1.0 / where(is_zero, constant_like(c, 0), larger + smaller * ratio);
  const Value a_ratio = a * ratio, b_ratio = b * ratio;
  const Value real = where(is_flat, a + b_ratio, a_ratio + b);
  const Value imaginary = where(is_flat, b - a_ratio, b_ratio - a);
  return make_complex(where(is_zero, a, real) * scale, where(is_zero, b, imaginary) * scale);
}

}  // namespace

Value make_complex(Value real, Value imaginary) {
  const std::optional<Shape> shape = broadcast_shapes(real.shape(), imaginary.shape());
  require(shape.has_value(), "shapes do not broadcast");
  const NodeId inputs[] = {broadcast_to(real, *shape).id, broadcast_to(imaginary, *shape).id};
  const Draft draft{Op::Complex, inputs};
  const Type type = infer(*real.graph, draft);
  const std::optional<Scalar> a = as_constant(real), b = as_constant(imaginary);
  if (a && b && b->bits == 0) return constant(*real.graph, {type.dtype, a->bits}, type.shape);
  return emit(*real.graph, draft, type);
}

Value real_part(Value x) { return is_complex(x.dtype()) ? part_of(x, 0) : x; }

Value imaginary_part(Value x) {
  return is_complex(x.dtype()) ? part_of(x, 1) : constant_like(x, 0);
}

Value as_pairs(Value z) {
  std::array parts = {real_part(z), imaginary_part(z)};
  Shape shape = shape_of(z);
  shape.emplace_back(2);
  if (const auto pairs = pairs_in_place(parts[0], parts[1], shape)) return *pairs;
  const IndexMap map = along_leading_axes(z.rank(), shape.size());
  if (parts[0].id == parts[1].id) return view(parts[0], shape, map);
  shape.back() = 1;
  for (Value& part : parts) part = view(part, shape, map);
  return concat(parts, z.rank());
}

Value from_pairs(Value pairs) {
  require(pairs.rank() > 0 && expect(pairs.shape().back() == 2), "the last axis holds no pairs");
  const Shape shape(pairs.shape().begin(), pairs.shape().end() - 1);
  IndexMap map = along_leading_axes(pairs.rank(), shape.size());
  const Value real = view(pairs, shape, map);
  map.offset.back() = 1;
  return make_complex(real, view(pairs, shape, map));
}

Value apply_complex(Op op, Value x, Value y) {
  const auto same_op = [&](Value a, Value b) { return apply(op, a, b); };
  switch (op) {
    case Op::Neg: return on_parts(std::negate<>(), x);
    case Op::Add:
    case Op::Sub: return on_parts(same_op, x, y);
    case Op::Mul: return bilinear(std::multiplies<>(), x, y);
    case Op::Div: return quotient(x, y);
    case Op::Eq:
    case Op::Ne: {
      const Value real = same_op(real_part(x), real_part(y));
      return apply(op == Op::Eq ? Op::And : Op::Or, real,
                   same_op(imaginary_part(x), imaginary_part(y)));
    }
    default: throw InternalError(std::string(info(op).name) + " takes no complex operand");
  }
}

// Multiplies the two halves, until one element is left.
Value complex_product(Value x, size_t axis) {
  std::optional<Value> odd_ones;
  for (int64_t length = x.shape()[axis].pin(); length > 1; length /= 2) {
    if (length % 2 != 0) {
      const Value last = slice(x, axis, length - 1, 1);
      odd_ones = odd_ones ? last * *odd_ones : last;
    }
    const Value front = slice(x, axis, 0, length / 2);
    x = front * slice(x, axis, length / 2, length / 2);
  }
  x = slice(x, axis, 0, 1);
  return odd_ones ? x * *odd_ones : x;
}

}  // namespace dy2st::graph
