#include "plan/random_graph.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>

#include "graph/builder.h"

namespace dy2st::testing {
namespace {

using namespace graph;

constexpr DType kDTypes[] = {DType::Float32, DType::Float32, DType::Float32, DType::Float64,
                             DType::Int32,   DType::Int64,   DType::Bool};

Shape shape_of(Value x) { return {x.shape().begin(), x.shape().end()}; }
Size count_of(Value x) { return element_count(x.shape()); }

class Generator {
 public:
  Generator(unsigned seed, Size elements) : random_(seed), elements_(elements) {}

  Graph run() && {
    values_.push_back(leaf(pick(kDTypes), random_shape()));
    for (Size steps = 1 + below(one_in(30) ? 200 : 14); steps > 0; --steps) {
      const Value x = step(recent());
      if (count_of(x) <= 3 * elements_ && x.rank() <= 5) values_.push_back(x);
    }
    graph_.outputs.push_back({values_.back().id});
    for (Size more = below(4); more > 0; --more) graph_.outputs.push_back({pick(values_).id});
    if (one_in(2)) overwrite_parameters();
    if (one_in(4)) add_check();
    if (one_in(8)) add_check();
    return std::move(graph_);
  }

 private:
  Size below(Size limit) { return static_cast<Size>(random_() % limit); }
  bool one_in(Size n) { return below(n) == 0; }

  template <typename List>
  std::ranges::range_value_t<List> pick(const List& list) {
    return list[below(std::ssize(list))];
  }

  Value recent() { return one_in(4) ? pick(values_) : values_.back(); }
  size_t axis_of(Value x) { return below(static_cast<Size>(x.rank())); }

  Shape random_shape() {
    constexpr Size kSizes[] = {1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 12, 16, 17, 24, 33, 64, 70, 128, 131};
    Shape shape(one_in(20) ? 0 : 1 + below(4));
    for (Size& size : shape) size = one_in(100) ? 0 : pick(kSizes);
    while (element_count(shape) > elements_) *std::ranges::max_element(shape) /= 2;
    const Size count = element_count(shape);
    if (!shape.empty() && count > 0 && one_in(2))
      shape[below(std::ssize(shape))] *= elements_ / count;
    return shape;
  }

  Value leaf(DType dtype, const Shape& shape) {
    if (one_in(12)) return constant(graph_, Scalar::of_int(dtype, below(5) - 2), shape);
    if (!shape.empty() && one_in(12))
      return cast(iota(graph_, shape, below(std::ssize(shape))), dtype);
    if (element_count(shape) < 100 && one_in(10)) {
      std::vector<int64_t> bits(element_count(shape));
      for (int64_t& element : bits) element = Scalar::of_int(dtype, below(7) - 3).bits;
      return literal(graph_, dtype, shape, bits);
    }
    if (!one_in(5)) return input(graph_, dtype, shape);
    std::vector<size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    return permute(input(graph_, dtype, {shape.rbegin(), shape.rend()}), order);
  }

  // An earlier value if one can be made to fit, so that values have several users.
  Value operand(DType dtype, const Shape& shape) {
    for (int attempt = 0; attempt < 3; ++attempt) {
      const Value x = pick(values_);
      if (broadcast_shapes(x.shape(), shape) == shape) return broadcast_to(cast(x, dtype), shape);
      if (count_of(x) == element_count(shape)) return reshape(cast(x, dtype), shape);
      if (x.rank() == shape.size() && std::ranges::equal(x.shape(), shape, std::greater_equal())) {
        Value part = cast(x, dtype);
        for (size_t axis = 0; axis < shape.size(); ++axis) {
          part = slice(part, axis, below(x.shape()[axis] - shape[axis] + 1), shape[axis]);
        }
        return part;
      }
    }
    Shape smaller = shape;
    for (Size& size : smaller) size = one_in(4) ? 1 : size;
    return broadcast_to(leaf(dtype, smaller), shape);
  }

  Value operand_like(Value x) { return operand(x.dtype(), shape_of(x)); }
  static Value number(Value x) { return x.dtype() == DType::Bool ? cast(x, DType::Int32) : x; }
  static Value real(Value x) { return is_float(x.dtype()) ? x : cast(x, DType::Float32); }

  // Small whole numbers, whose sums and products are exact. NaN stays.
  static Value whole(Value x, double limit) {
    if (!is_float(x.dtype())) return number(x);
    x = apply(Op::Max, apply(Op::Round, x), constant_like(x, -limit));
    return apply(Op::Min, x, constant_like(x, limit));
  }

  // Which of two zeros an extremum or a product gives is not defined.
  static Value unsigned_zeros(Value x) { return x + 0.0; }

  Value unary(Value x) {
    constexpr Op kExact[] = {Op::Neg, Op::Abs, Op::Floor, Op::Sqrt, Op::Trunc};
    constexpr Op kRounded[] = {Op::Exp, Op::Tanh, Op::Sin, Op::Erf};
    if (one_in(3)) return cast(x, pick(kDTypes));
    if (one_in(2)) return apply(pick(kExact), real(x));
    return apply(Op::Round, apply(pick(kRounded), whole(real(x), 3)) * 8.0);
  }

  Value binary(Value x) {
    constexpr Op kOnBits[] = {Op::And, Op::Or, Op::Xor, Op::Eq};
    constexpr Op kOnNumbers[] = {Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Max, Op::Lt};
    if (one_in(6)) return where(operand(DType::Bool, shape_of(x)), x, operand_like(x));
    if (one_in(8)) {
      Shape wider = shape_of(x);
      wider.insert(wider.begin() + below(std::ssize(wider) + 1), 1);
      x = reshape(x, wider);
      *std::ranges::find(wider, 1) = 2 + below(20);
      x = broadcast_to(x, wider);
    }
    return apply(x.dtype() == DType::Bool ? pick(kOnBits) : pick(kOnNumbers), x, operand_like(x));
  }

  Value reduction(Value x) {
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      if (one_in(axis + 1 == x.rank() ? 2 : 4)) axes.push_back(axis);
    }
    if (axes.empty()) axes.push_back(axis_of(x));
    const Size kind = below(8);
    const Value result =
        kind < 4    ? reduce(Op::Sum, whole(x, 4), axes)
        : kind == 4 ? reduce(Op::Prod, whole(x, 1), axes)
                    : unsigned_zeros(reduce(kind == 5 ? Op::Amin : Op::Amax, number(x), axes));
    if (one_in(2)) return result;
    values_.push_back(result);
    return number(x) - result;
  }

  Value sliced(Value x) {
    const size_t axis = axis_of(x);
    const Size size = x.shape()[axis], step = one_in(3) ? 2 + below(3) : 1;
    const Size length = 1 + below((size - 1) / step + 1);
    const Size start = below(size - (length - 1) * step);
    if (one_in(5)) return slice(x, axis, start + (length - 1) * step, length, -step);
    return slice(x, axis, start, length, step);
  }

  Value permuted(Value x) {
    std::vector<size_t> order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[axis_of(x)], order[axis_of(x)]);
    return permute(x, order);
  }

  Value reshaped(Value x) {
    Shape shape;
    Size rest = count_of(x);
    for (Size axes = below(4); axes > 0; --axes) {
      Size size = one_in(2) ? pick(x.shape()) : 1 + below(12);
      while (rest % size != 0) --size;
      shape.push_back(size);
      rest /= size;
    }
    shape.insert(one_in(2) ? shape.begin() : shape.end(), rest);
    return reshape(x, shape);
  }

  Value padded(Value x) {
    Shape low(x.rank()), high(x.rank());
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      if (one_in(2)) std::tie(low[axis], high[axis]) = std::pair{below(3), below(3)};
    }
    return pad(x, low, high, Scalar::of_int(x.dtype(), below(3) - 1));
  }

  Value pooled(Value x) {
    x = padded(number(x));
    Shape shape = shape_of(x);
    const size_t windows = std::min<size_t>(x.rank(), 1 + below(2));
    IndexMap map(x.rank(), x.rank() + windows);
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      map.step(axis, axis) = 1;
      if (axis + windows < x.rank()) continue;
      const Size window = std::min(shape[axis], 2 + below(4)), stride = 1 + below(2);
      shape[axis] = (shape[axis] - window) / stride + 1;
      map.step(axis, axis) = stride;
      map.step(axis, shape.size()) = 1;
      axes.push_back(shape.size());
      shape.push_back(window);
    }
    const Value result = unsigned_zeros(reduce(Op::Amax, view(x, shape, map), axes));
    shape.resize(x.rank());
    return reshape(result, shape);
  }

  Value joined(Value x) {
    const size_t axis = axis_of(x);
    std::vector<Value> parts = {x};
    for (Size more = one_in(6) ? 5 + below(30) : 1 + below(3); more > 0; --more) {
      Shape shape = shape_of(x);
      if (one_in(2)) shape[axis] = below(4);
      parts.insert(one_in(2) ? parts.begin() : parts.end(), operand(x.dtype(), shape));
    }
    return concat(parts, axis);
  }

  Value gathered(Value x) {
    const size_t chosen = axis_of(x);
    Shape shape = shape_of(x);
    if (one_in(2)) shape[chosen] = 1 + below(20);
    std::vector<Value> indices;
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      Shape along(x.rank(), 1);
      along[axis] = shape[axis];
      const bool is_looked_up = axis == chosen || one_in(6);
      indices.push_back(is_looked_up ? operand(DType::Int64, one_in(2) ? along : shape)
                                     : iota(graph_, shape, axis));
    }
    return gather(x, indices);
  }

  Value updated(Value x) {
    Layout layout{shape_of(x), row_major_strides(x.shape())};
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      if (one_in(2)) continue;
      const Size size = x.shape()[axis], step = one_in(4) ? 2 : 1;
      layout.shape[axis] = 1 + below((size - 1) / step + 1);
      layout.offset += layout.strides[axis] * below(size - (layout.shape[axis] - 1) * step);
      layout.strides[axis] *= step;
    }
    const Value old = read_strided(x, layout);
    const Value part = one_in(2) ? operand_like(old) : apply(Op::Ne, old, operand_like(old));
    return write_strided(x, layout, cast(part, x.dtype()));
  }

  Value multiplied(Value x) {
    x = whole(real(x), 3);
    if (x.shape().back() > 1000) return x;
    if (x.rank() == 1) x = reshape(x, {1, count_of(x)});
    const Shape shape = {x.shape().back(), 1 + below(one_in(2) ? 70 : x.shape().back())};
    if (count_of(x) * shape[1] > 40 * elements_) return x;
    return unsigned_zeros(matmul(x, whole(operand(x.dtype(), shape), 3)));
  }

  Value convolved(Value x) {
    if (x.rank() != 4 || x.shape()[1] > 16) return x;
    const Size size = 1 + 2 * below(2), stride = 1 + below(2);
    const Value weight = operand(DType::Float32, {1 + below(6), x.shape()[1], size, size});
    const ConvOptions options{{stride, stride}, {size / 2, size / 2}, {1, 1}, 1};
    // Zero padding times a NaN weight is not defined.
    const Value finite = cast(cast(weight, DType::Bool), DType::Float32);
    return unsigned_zeros(conv(whole(cast(x, DType::Float32), 3), finite, options));
  }

  // Each query sees only its own key, which makes the result exact.
  Value attended(Value x) {
    if (x.rank() != 3 || x.shape()[1] > 64) return x;
    x = cast(cast(x, DType::Bool), DType::Float32);
    const Shape square = {x.shape()[0], x.shape()[1], x.shape()[1]};
    const Value zero = constant(graph_, Scalar::of_int(DType::Float32, 0), square);
    const Value is_own = apply(Op::Eq, iota(graph_, square, 1), iota(graph_, square, 2));
    const Value mixed = attention(x, x, x, where(is_own, zero, zero - INFINITY), {1, false});
    return one_in(4) ? mixed : permute(mixed, std::array<size_t, 3>{1, 0, 2});
  }

  Value step(Value x) {
    if (x.rank() == 0 || count_of(x) == 0) return one_in(2) ? unary(x) : binary(x);
    using Move = Value (Generator::*)(Value);
    constexpr Move kMoves[] = {
        &Generator::unary,     &Generator::unary,   &Generator::binary,    &Generator::binary,
        &Generator::binary,    &Generator::binary,  &Generator::reduction, &Generator::reduction,
        &Generator::reduction, &Generator::sliced,  &Generator::permuted,  &Generator::reshaped,
        &Generator::reshaped,  &Generator::padded,  &Generator::pooled,    &Generator::joined,
        &Generator::gathered,  &Generator::updated, &Generator::updated,   &Generator::multiplied,
        &Generator::convolved, &Generator::attended};
    return one_in(25) ? cumsum(whole(x, 4), axis_of(x)) : (this->*pick(kMoves))(x);
  }

  void overwrite_parameters() {
    const auto count = static_cast<int>(graph_.parameters.size());
    for (int position = 0; position < count; ++position) {
      Value x{&graph_, graph_.parameters[position]};
      if (one_in(2) || count_of(x) == 0) continue;
      if (x.rank() == 0 || one_in(2)) x = operand_like(x);
      while (x.rank() > 0 && one_in(2)) values_.push_back(x = updated(x));
      graph_.outputs.push_back({x.id, position});
      if (one_in(3)) graph_.outputs.push_back({binary(x).id});
    }
  }

  void add_check() {
    const Value x = number(recent());
    check(apply(Op::Ne, x, constant_like(x, one_in(2) ? 1 : 12345)));
  }

  std::mt19937_64 random_;
  const Size elements_;
  Graph graph_;
  std::vector<Value> values_;
};

}  // namespace

Graph random_graph(unsigned seed, Size elements) { return Generator(seed, elements).run(); }

}  // namespace dy2st::testing
