// The trigonometric functions of math.h.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "kernels/loop/coefficients.h"
#include "kernels/loop/emitter.h"
#include "kernels/loop/floats.h"
#include "kernels/loop/lanes.h"
#include "kernels/loop/math.h"

namespace dy2st::kernels::loop {
namespace {

// x times (-1)^n, where n is the low bits of `rounded`.
Value alternate(Value x, Value rounded) {
  return x ^ bitcast(shift_left(bits(rounded), 8 * item_size(x.dtype()) - 1), x.dtype());
}

// The angle within pi / 2 of zero that has the sine of x + phase * pi, for a Float64 that is not
// small. Each digit of 1 / pi is multiplied by x exactly, from the first whose product is not even.
Value reduce_large_angle(Value x, double phase) {
  constexpr int kDigitBits = 48, kDigits = 5;
  const Format& format = format_of(x);
  Builder& b = x.builder();
  std::vector<int64_t> words;
  for (const double digit : kInversePi) words.push_back(float_to_bits(DType::Float64, digit));
  const Value digits = b.table(words);

  // The last bit of x is worth 2^(field - 1075). The product and shift divide by 48.
  const Value field = cast(shift_right(bits(abs(x)), format.mantissa_bits), DType::Int32);
  const Value first = shift_right(greater(field - (1076 - kDigitBits), 0) * 1366, 16);
  const Value scale = with_exponent_field(cast(format.bias - first * kDigitBits, DType::Int64), x);

  const Variable factor = b.variable(x * scale), high = b.variable(b.constant(x.type(), phase));
  const Variable low = b.variable(b.constant(x.type(), 0)), turns = b.variable(low.get());
  b.for_range(0, kDigits, 1, [&](Value k) {
    const Value digit = b.gather(DType::Float64, {pointer_to(DType::Float64, {digits, k}), first});
    const Pair product = exact_product(factor.get(), digit);
    for (const Value term : {product.high, product.low}) {
      const Pair sum = exact_sum(high.get(), fma(round(term * 0.5), -2, term));
      const Value whole = round(sum.high);
      const Pair rest = exact_sum(sum.high - whole, sum.low + low.get());
      turns.set(turns.get() + whole);
      high.set(rest.high);
      low.set(rest.low);
    }
    factor.set(factor.get() * std::ldexp(1, -kDigitBits));
  });
  const Value small = fma(high.get(), kPiParts64[1], low.get() * kPiParts64[0]);
  return alternate(fma(high.get(), kPiParts64[0], small), turns.get() + format.rounder());
}

// sin(x + phase * pi), for a phase of 0 or 1/2.
Value shifted_sin(Value x, double phase) {
  const Format& format = format_of(x);
  Builder& b = x.builder();
  const Value shifted = phase == 0 ? fma(x, std::numbers::inv_pi, format.rounder())
                                   : fma(x, std::numbers::inv_pi, phase) + format.rounder();
  Value n = shifted - format.rounder(), usual = x;
  if (phase != 0) n = n - phase;
  for (const double part : format.pi_parts) usual = fma(n, -part, usual);

  const Variable angle = b.variable(alternate(usual, shifted));
  const Value is_large = abs(x) > format.large_angle;
  b.if_rarely(any(is_large), [&] {
    const int lanes = std::min(x.lanes(), b.lanes(DType::Float64));
    const Value large = map_in_parts(x.dtype(), lanes, x, {}, [&](Value part, Value) {
      return cast(reduce_large_angle(cast(part, DType::Float64), phase), x.dtype());
    });
    angle.set(select(is_large, large, angle.get()));
  });

  // Adding zero makes the cube of -0 positive, so that the negative tail then keeps the sum -0.
  const Value r = angle.get(), square = r * r, tail = polynomial(square, format.sin_tail);
  return clamp(fma(fma(square, r, 0), tail, r), -1, 1);
}

bool is_ordinary_constant(Value x) {
  const Node node = node_of(x);
  return node.op == Opcode::Constant && std::isnormal(bits_to_float(x.dtype(), node.imm));
}

}  // namespace

Value sin(Value x) { return shifted_sin(x, 0); }
Value cos(Value x) { return shifted_sin(x, 0.5); }

Value atan2(Value y, Value x) {
  require(x.type() == y.type(), "atan2 needs two floats of one type");
  const Value rise = abs(y), run = abs(x), is_steep = rise > run, is_left = bits(x) < 0;
  Value shorter = select(is_steep, run, rise), longer = select(is_steep, rise, run);
  if (!is_ordinary_constant(x)) {
    // Two zeros or two infinities have no quotient.
    const Value is_tie = rise == run;
    shorter = select(is_tie, cast(run != 0, x.dtype()), shorter);
    longer = select(is_tie, 1, longer);
  }
  // The angle is measured from the nearest axis, forward or back.
  const Value zero = x.builder().constant(x.type(), 0);
  const Value r = (shorter / longer) ^ select(is_steep ^ is_left, -0.0, zero), square = r * r;
  const Value angle = fma(r * square, polynomial(square, format_of(x).atan_tail), r);
  const Value axis =
      select(is_steep, std::numbers::pi / 2, select(is_left, std::numbers::pi, zero));
  return (axis + angle) | sign_of(y);
}

}  // namespace dy2st::kernels::loop
