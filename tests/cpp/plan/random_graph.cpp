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

constexpr DType kNarrowDTypes[] = {DType::Int8,   DType::Int16,  DType::UInt8,   DType::UInt16,
                                   DType::UInt32, DType::UInt64, DType::Float16, DType::BFloat16};

Size count_of(Value x) { return element_count(x.shape()); }

class Generator {
 public:
  Generator(unsigned seed, int64_t elements) : random_(seed), elements_(elements) {}

  RandomGraph run() && {
    values_.push_back(leaf(random_dtype(), random_shape()));
    for (int64_t steps = 1 + below(one_in(30) ? 200 : 14); steps > 0; --steps) {
      const Value x = step(recent());
      if (largest(count_of(x)) <= 3 * elements_ && x.rank() <= 5) values_.push_back(x);
    }
    graph_.outputs.push_back({values_.back().id});
    for (int64_t more = below(4); more > 0; --more) graph_.outputs.push_back({pick(values_).id});
    if (one_in(2)) overwrite_parameters();
    if (one_in(4)) add_check();
    if (one_in(8)) add_check();
    std::vector<Values> runs = random_runs();
    if (!symbols_.empty() && one_in(4)) assume_equality(runs);
    return {std::move(graph_), std::move(runs)};
  }

 private:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool one_in(size_t n) { return random_() % n == 0; }

  // Most sizes grow with the symbols, and the rest stay below those that do.
  int64_t largest(Size size) const { return value_at(size, largest_); }

  // Its hint is far from the largest value as often as not.
  Size new_symbol(int64_t most) {
    const int64_t least = std::min(most, one_in(2) ? 0 : below(4));
    const int64_t hint = one_in(2) ? most : one_in(4) ? 50 * most : least + below(3);
    least_.push_back(least);
    largest_.push_back(most);
    const int64_t bound = one_in(5) ? std::max(hint, most) : int64_t{1} << 40;
    return symbols_.emplace_back(Symbols::current()->add_entry(hint, least, bound));
  }

  // In [0, most], for a `most` that is not negative.
  Size up_to(Size most) {
    if (most.is_constant() && (symbols_.empty() || !one_in(4))) return below(most.pin() + 1);
    switch (below(6)) {
      case 0: return most;
      case 1: return most / (2 + below(2));
      case 2: return min(most, pick(symbols_));
      case 3: return max(most - below(4), 0);
      default: return std::min(below(4), std::max<int64_t>(most.bounds().least, 0));
    }
  }

  Size small_size(int64_t least, int64_t limit) {
    if (symbols_.empty() || !one_in(3)) return least + below(limit);
    const Size symbol = pick(symbols_);
    return largest(symbol) <= 4 * limit ? symbol : min(symbol, limit);
  }

  std::vector<Values> random_runs() {
    if (symbols_.empty()) return {{}};
    std::vector<Values> runs = {least_, largest_, least_, least_, least_};
    for (Values& run : std::span(runs).subspan(2)) {
      for (size_t i = 0; i < run.size(); ++i) {
        const int64_t value = one_in(3) ? below(3) : below(largest_[i] + 1);
        run[i] = std::clamp(value, least_[i], largest_[i]);
      }
    }
    return runs;
  }

  // As a program does that looks at a size after using it.
  void assume_equality(std::vector<Values>& runs) {
    const size_t a = below(std::ssize(symbols_)), b = below(std::ssize(symbols_));
    const int64_t hint = symbols_[a].hint();
    const bool is_paired = a != b && hint == symbols_[b].hint();
    if (hint > std::min(largest_[a], largest_[b])) return;
    expect(symbols_[a] == (is_paired ? symbols_[b] : hint));
    for (Values& run : runs) {
      const int64_t common = std::max({std::min(run[a], run[b]), least_[a], least_[b]});
      run[a] = is_paired ? run[b] = common : hint;
    }
  }

  template <typename List>
  std::ranges::range_value_t<List> pick(const List& list) {
    return list[below(std::ssize(list))];
  }

  DType random_dtype() { return one_in(6) ? pick(kNarrowDTypes) : pick(kDTypes); }
  Value recent() { return one_in(4) ? pick(values_) : values_.back(); }
  size_t axis_of(Value x) { return below(std::ssize(x.shape())); }

  Shape random_shape() {
    constexpr int64_t kSizes[] = {1,  2,  2,  3,  3,  4,  4,  5,   6,  8,
                                  12, 16, 17, 24, 33, 64, 70, 128, 131};
    Values sizes(one_in(20) ? 0 : 1 + below(4));
    const auto count = [&] { return element_count(Shape(sizes.begin(), sizes.end())).pin(); };
    for (int64_t& size : sizes) size = one_in(100) ? 0 : pick(kSizes);
    while (count() > elements_) *std::ranges::max_element(sizes) /= 2;
    if (!sizes.empty() && count() > 0 && one_in(2))
      sizes[below(std::ssize(sizes))] *= elements_ / count();
    Shape shape(sizes.begin(), sizes.end());
    for (size_t axis = 0; Symbols::current() && axis < shape.size(); ++axis) {
      if (one_in(2) && (axis + 1 < shape.size() || !symbols_.empty())) continue;
      const int64_t factor = sizes[axis] >= 8 && one_in(6) ? 2 << below(3) : 1;
      shape[axis] = new_symbol(sizes[axis] / factor) * factor;
    }
    return shape;
  }

  Value leaf(DType dtype, const Shape& shape) {
    if (one_in(12)) return constant(graph_, Scalar::of_int(dtype, below(5) - 2), shape);
    if (!symbols_.empty() && one_in(15)) {
      return cast(broadcast_to(as_value(graph_, up_to(pick(symbols_)) - 2), shape), dtype);
    }
    if (!shape.empty() && one_in(12))
      return cast(iota(graph_, shape, below(std::ssize(shape))), dtype);
    if (const Size count = element_count(shape); count.is_constant() && count < 100 && one_in(10)) {
      std::vector<int64_t> bits(count.pin());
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
      const auto stretches = [](Size from, Size to) {
        return identical(from, 1) || identical(from, to);
      };
      const auto contains = [](Size from, Size to) { return surely(from >= to); };
      if (x.rank() <= shape.size() &&
          std::ranges::equal(x.shape(), std::span(shape).last(x.rank()), stretches)) {
        return broadcast_to(cast(x, dtype), shape);
      }
      if (identical(count_of(x), element_count(shape))) return reshape(cast(x, dtype), shape);
      if (std::ranges::equal(x.shape(), shape, contains)) {
        Value part = cast(x, dtype);
        for (size_t axis = 0; axis < shape.size(); ++axis) {
          part = slice(part, axis, up_to(x.shape()[axis] - shape[axis]), shape[axis]);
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
    if (one_in(3)) return cast(x, random_dtype());
    if (one_in(10) && is_integer(x.dtype())) {
      return apply(one_in(2) ? Op::ShiftLeft : Op::ShiftRight, x, constant_like(x, below(8)));
    }
    if (one_in(10) && x.dtype() == DType::Float32) {
      // The bits of a NaN are not defined.
      return bitcast(where(apply(Op::Eq, x, x), x, constant_like(x, 1)), DType::Int32);
    }
    if (one_in(2)) return apply(pick(kExact), real(x));
    return apply(Op::Round, apply(pick(kRounded), whole(real(x), 3)) * 8.0);
  }

  Value binary(Value x) {
    constexpr Op kOnBits[] = {Op::And, Op::Or, Op::Xor, Op::Eq};
    constexpr Op kOnNumbers[] = {Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Max, Op::Lt};
    if (one_in(20) && is_float(x.dtype())) return apply(Op::Fmod, x, operand_like(x));
    if (one_in(6)) return where(operand(DType::Bool, shape_of(x)), x, operand_like(x));
    if (one_in(8)) {
      Shape wider = shape_of(x);
      wider.insert(wider.begin() + below(std::ssize(wider) + 1), 1);
      x = reshape(x, wider);
      *std::ranges::find(wider, 1, &Size::bits) = small_size(2, 20);
      x = broadcast_to(x, wider);
    }
    if (x.rank() > 0 && one_in(20)) {
      const Value row = iota(graph_, shape_of(x), axis_of(x));
      const Value column = one_in(2) ? iota(graph_, shape_of(x), axis_of(x))
                                     : constant_like(row, one_in(2) ? 3 : 0x1p32);
      return where(row <= column, x, operand_like(x));
    }
    return apply(x.dtype() == DType::Bool ? pick(kOnBits) : pick(kOnNumbers), x, operand_like(x));
  }

  Value reduction(Value x) {
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      if (one_in(axis + 1 == x.rank() ? 2 : 4)) axes.push_back(axis);
    }
    if (axes.empty()) axes.push_back(axis_of(x));
    const auto is_filled = [&](size_t axis) { return surely(x.shape()[axis] > 0); };
    const int64_t kind = below(std::ranges::all_of(axes, is_filled) ? 8 : 5);
    const Value result =
        kind < 4    ? reduce(Op::Sum, whole(x, 4), axes)
        : kind == 4 ? reduce(Op::Prod, whole(x, 1), axes)
                    : unsigned_zeros(reduce(kind == 5 ? Op::Amin : Op::Amax, number(x), axes));
    if (one_in(2)) return result;
    values_.push_back(result);
    return number(x) - result;
  }

  struct Slice {
    Size start, length;
  };

  Slice random_slice(Size size, Size step) {
    if (are_constant(size, step) && (symbols_.empty() || one_in(2))) {
      const int64_t length = 1 + below((size.pin() - 1) / step.pin() + 1);
      return {below(size.pin() - (length - 1) * step.pin()), length};
    }
    if (surely(size > 0) && one_in(3)) return {up_to(size - 1), 1};
    const Size start = up_to(size), length = (size - start + step - 1) / step;
    return {start, one_in(2) ? length : up_to(length)};
  }

  Value sliced(Value x) {
    const size_t axis = axis_of(x);
    const Size step = one_in(3) ? max(small_size(2, 3), 1) : 1;
    const auto [start, length] = random_slice(x.shape()[axis], step);
    if (one_in(5)) return slice(x, axis, start + (length - 1) * step, length, -step);
    return slice(x, axis, start, length, step);
  }

  Value diagonal(Value x) {
    if (x.rank() < 2) return x;
    Shape shape(x.shape().begin() + 1, x.shape().end());
    const size_t axis = below(std::ssize(shape));
    shape[axis] = min(shape[axis], x.shape()[0]);
    IndexMap map(x.rank(), shape.size());
    for (size_t v = 0; v < shape.size(); ++v) map.step(v + 1, v) = 1;
    map.step(0, axis) = 1;
    return view(x, shape, map);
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
    for (int64_t axes = below(4); axes > 0; --axes) {
      Size size = one_in(2) ? pick(x.shape()) : 1 + below(12);
      while (!exact_quotient(rest, size)) size = size.is_constant() ? size - 1 : 1;
      shape.push_back(size);
      rest = *exact_quotient(rest, size);
    }
    shape.insert(one_in(2) ? shape.begin() : shape.end(), rest);
    return reshape(x, shape);
  }

  Value padded(Value x) {
    Shape low(x.rank()), high(x.rank());
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      if (one_in(2))
        std::tie(low[axis], high[axis]) = std::pair{small_size(0, 3), small_size(0, 3)};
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
      const int64_t window = std::min(shape[axis].bounds().least, 2 + below(4)),
                    stride = 1 + below(2);
      if (window < 1) return x;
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
    for (int64_t more = one_in(6) ? 5 + below(30) : 1 + below(3); more > 0; --more) {
      Shape shape = shape_of(x);
      if (one_in(2)) shape[axis] = small_size(0, 4);
      parts.insert(one_in(2) ? parts.begin() : parts.end(), operand(x.dtype(), shape));
    }
    return concat(parts, axis);
  }

  Value gathered(Value x) {
    const size_t chosen = axis_of(x);
    Shape shape = shape_of(x);
    if (one_in(2)) shape[chosen] = small_size(1, 20);
    std::vector<Value> indices;
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      Shape along(x.rank(), 1);
      along[axis] = shape[axis];
      const bool is_looked_up = axis == chosen || one_in(6);
      indices.push_back(is_looked_up ? operand(DType::Int64, one_in(2) ? along : shape)
                                     : iota(graph_, shape, axis));
    }
    // What comes of an empty source is not defined.
    const Value result = gather(x, indices);
    return where(as_value(graph_, count_of(x) > 0), result, constant_like(result, 0));
  }

  Value updated(Value x) {
    Layout layout{shape_of(x), row_major_strides(x.shape())};
    IndexMap map(x.rank(), x.rank());
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      map.step(axis, axis) = 1;
      if (one_in(2)) continue;
      const int64_t step = one_in(4) ? 2 : 1;
      const auto [start, length] = random_slice(x.shape()[axis], step);
      layout.shape[axis] = length;
      layout.offset += layout.strides[axis] * (map.offset[axis] = start);
      layout.strides[axis] *= map.step(axis, axis) = step;
    }
    const bool is_strided = one_in(2);
    const Value old = is_strided ? read_strided(x, layout) : view(x, layout.shape, map);
    const Value part =
        cast(one_in(2) ? operand_like(old) : apply(Op::Ne, old, operand_like(old)), x.dtype());
    return is_strided ? write_strided(x, layout, part) : update(x, map, part);
  }

  Value relaxed(Value x) {
    x = number(x);
    Value near = x, far = x;
    IndexMap map(x.rank(), x.rank());
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      map.step(axis, axis) = 1;
      if (possibly(x.shape()[axis] < 2) || one_in(3)) continue;
      near = slice(near, axis, 0, x.shape()[axis] - 2);
      far = slice(far, axis, 2, x.shape()[axis] - 2);
      map.offset[axis] = below(3);
    }
    return update(one_in(5) ? constant_like(x, 1) : x, map, near - far);
  }

  Value scanned(Value x) {
    const size_t axis = axis_of(x);
    if (one_in(2)) return cumsum(whole(x, 4), axis);
    if (one_in(3)) return scan(Op::CumProd, whole(x, 1), axis);
    return unsigned_zeros(scan(one_in(2) ? Op::CumMin : Op::CumMax, number(x), axis));
  }

  Value scattered(Value x) {
    const Size columns = one_in(2) ? 1 : element_count(x.shape().subspan(1));
    const Value base = reshape(x, {identical(columns, 1) ? count_of(x) : x.shape()[0], columns});
    const Size writes = one_in(3) ? base.shape()[0] : small_size(1, 20);
    if (largest(writes * columns) > 3 * elements_) return x;
    const Value rows = operand(DType::Int64, {writes}),
                source = operand(x.dtype(), {writes, columns});
    return reshape(scatter(base, rows, source, static_cast<Combine>(below(5))), shape_of(x));
  }

  Value searched(Value x) {
    x = number(x);
    const size_t last = x.rank() - 1;
    if (one_in(3)) return argsort(x, one_in(2), up_to(x.shape()[last]));
    Shape shape = shape_of(x);
    if (one_in(2)) shape[last] = small_size(1, 20);
    return search(scan(Op::CumMax, x, last), operand(x.dtype(), shape), one_in(2));
  }

  Value multiplied(Value x) {
    x = whole(cast(x, x.dtype() == DType::Float64 ? x.dtype() : DType::Float32), 3);
    const int64_t depth = largest(x.shape().back());
    if (depth > 1000) return x;
    if (x.rank() == 1) x = reshape(x, {1, count_of(x)});
    const Shape shape = {x.shape().back(), small_size(1, one_in(2) ? 70 : depth + 1)};
    if (largest(count_of(x) * shape[1]) > 40 * elements_) return x;
    return unsigned_zeros(matmul(x, whole(operand(x.dtype(), shape), 3)));
  }

  Value convolved(Value x) {
    if (x.rank() != 4 || largest(x.shape()[1]) > 16) return x;
    if (possibly(x.shape()[2] * x.shape()[3] < 1)) return x;
    const int64_t size = 1 + 2 * below(2), stride = 1 + below(2);
    const Value weight = operand(DType::Float32, {1 + below(6), x.shape()[1], size, size});
    const ConvOptions options{{stride, stride}, {size / 2, size / 2}, {1, 1}, 1};
    // Zero padding times a NaN weight is not defined.
    const Value finite = cast(cast(weight, DType::Bool), DType::Float32);
    return unsigned_zeros(conv(whole(cast(x, DType::Float32), 3), finite, options));
  }

  // Each query sees only its own key, which makes the result exact.
  Value attended(Value x) {
    if (x.rank() != 3 || largest(x.shape()[1]) > 64) return x;
    x = cast(cast(x, DType::Bool), DType::Float32);
    const Shape square = {x.shape()[0], x.shape()[1], x.shape()[1]};
    const Value zero = constant(graph_, Scalar::of_int(DType::Float32, 0), square);
    const Value is_own = apply(Op::Eq, iota(graph_, square, 1), iota(graph_, square, 2));
    const Value mixed = attention(x, x, x, where(is_own, zero, zero - INFINITY), {1, false});
    return one_in(4) ? mixed : permute(mixed, std::array<size_t, 3>{1, 0, 2});
  }

  Value step(Value x) {
    if (x.rank() == 0 || surely(count_of(x) == 0)) return one_in(2) ? unary(x) : binary(x);
    using Move = Value (Generator::*)(Value);
    constexpr Move kMoves[] = {
        &Generator::unary,     &Generator::unary,    &Generator::binary,    &Generator::binary,
        &Generator::binary,    &Generator::binary,   &Generator::reduction, &Generator::reduction,
        &Generator::reduction, &Generator::sliced,   &Generator::permuted,  &Generator::reshaped,
        &Generator::reshaped,  &Generator::padded,   &Generator::pooled,    &Generator::joined,
        &Generator::gathered,  &Generator::updated,  &Generator::updated,   &Generator::multiplied,
        &Generator::convolved, &Generator::attended, &Generator::scanned,   &Generator::scattered,
        &Generator::relaxed};
    if (one_in(40)) return diagonal(x);
    return one_in(40) ? searched(x) : (this->*pick(kMoves))(x);
  }

  void overwrite_parameters() {
    const auto count = static_cast<int>(graph_.parameters.size());
    for (int position = 0; position < count; ++position) {
      Value x{&graph_, graph_.parameters[position]};
      if (one_in(2) || surely(count_of(x) == 0)) continue;
      if (x.rank() == 0 || one_in(2)) x = operand_like(x);
      while (x.rank() > 0 && one_in(2))
        values_.push_back(x = one_in(4) ? scattered(x) : updated(x));
      graph_.outputs.push_back({x.id, position});
      if (one_in(3)) graph_.outputs.push_back({binary(x).id});
    }
  }

  void add_check() {
    const Value x = number(recent());
    check(apply(Op::Ne, x, constant_like(x, one_in(2) ? 1 : 12345)));
  }

  std::mt19937_64 random_;
  const int64_t elements_;
  Shape symbols_;
  Values least_, largest_;  // By symbol.
  Graph graph_;
  std::vector<Value> values_;
};

}  // namespace

RandomGraph random_graph(unsigned seed, int64_t elements) {
  return Generator(seed, elements).run();
}

}  // namespace dy2st::testing
