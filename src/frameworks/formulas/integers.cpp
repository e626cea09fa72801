#include "frameworks/formulas/integers.h"

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/reductions.h"
#include "graph/flow.h"

namespace dy2st::frameworks::formulas {
namespace {

double width_of(Value x) { return 8 * static_cast<double>(item_size(x.dtype())); }
Value is_within_width(Value count) { return (count >= 0) & (count < width_of(count)); }

Value shifted(Op op, Value x, Value count) {
  return select(~is_within_width(count), 0, apply(op, x, count & (width_of(x) - 1)));
}

}  // namespace

Value shift_left(Value x, Value count) { return shifted(Op::ShiftLeft, x, count); }

Value shift_right(Value x, Value count) {
  if (is_unsigned(x.dtype())) return shifted(Op::ShiftRight, x, count);
  return apply(Op::ShiftRight, x, select(~is_within_width(count), width_of(x) - 1, count));
}

Value integer_power(Value x, Value exponent) {
  constexpr int kLimit = 64;
  check((exponent >= 0) & ((exponent < kLimit) | (abs(cast(x, DType::Float32)) <= 1)));
  const Value reduced = where(exponent < kLimit, exponent, (exponent & 1) + 2);
  Value product = scalar_like(x, 1);
  for (int bit = 1; bit < kLimit; bit *= 2) {
    product = where(truth(reduced & bit), product * x, product);
    x = x * x;
  }
  return product;
}

// Euclid's algorithm on all elements at once, in floats because those divide in vectors.
Value gcd(Value x, Value y) {
  constexpr int kStepsPerTrip = 4;
  const Shape shape = graph::broadcast_shapes(x.shape(), y.shape()).value();
  if (surely(graph::element_count(shape) == 0)) return broadcast_to(scalar_like(x, 0), shape);
  const auto size_of = [&](Value operand) {
    const Value size = abs(cast(operand, DType::Float64));
    check((size < 0x1p52) & (abs(operand) >= 0));
    return broadcast_to(size, shape);
  };
  Value a = size_of(x), b = size_of(y);
  graph::Flow flow(*x.graph);
  flow.open_loop();
  const Value first = a = flow.carry(a, shape), second = b = flow.carry(b, shape);
  for (int step = 0; step < kStepsPerTrip; ++step) {
    const Value is_done = equal(b, 0), rest = abs(a - rounded(Op::Round, a / b) * b);
    a = where(is_done, a, b);
    b = where(is_done, b, rest);
  }
  flow.set_next(first, a);
  flow.set_next(second, b);
  flow.close_loop(overall(any, b));
  return cast(a, x.dtype());
}

Value lcm(Value x, Value y) {
  const Value multiple = abs(x) / gcd(x, y) * abs(y);
  // The libraries differ in the sign that they give to one that overflows.
  check(multiple >= 0);
  return multiple;
}

}  // namespace dy2st::frameworks::formulas
