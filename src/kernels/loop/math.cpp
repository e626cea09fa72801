// The exponential functions of math.h, and those made from them.
#include "kernels/loop/math.h"

#include <cmath>
#include <numbers>
#include <vector>

#include "kernels/loop/coefficients.h"
#include "kernels/loop/emitter.h"
#include "kernels/loop/floats.h"
#include "kernels/loop/lanes.h"

namespace dy2st::kernels::loop {
namespace {

// x = n ln(2) + r. The low bits of `field` are n + offset.
struct Reduced {
  Value n, field, r;
};

Reduced reduce_by_ln2(Value x, int offset, size_t ln2_parts) {
  const Format& format = format_of(x);
  const Value shifted = fma(x, std::numbers::log2e, format.rounder() + offset);
  const Value n = shifted - (format.rounder() + offset);
  for (const double part : format.ln2_parts.first(ln2_parts)) x = fma(n, -part, x);
  return {n, bits(shifted), x};
}

// e^(x + correction), where the correction may be missing.
Value corrected_exp(Value x, Value correction) {
  const Format& format = format_of(x);
  // Here both factors below are zero. So the -inf of a mask takes no product that underflows,
  // which processors are slow at.
  const double lowest = -2 * format.bias * std::numbers::ln2;
  auto [n, field, r] = reduce_by_ln2(clamp(x, lowest, format.exp_overflow), 2 * format.bias, 2);
  if (correction) r = r + correction;
  const Value mantissa = fma(fma(polynomial(r, format.exp_tail), r, 1), r, 1);
  if (x.builder().machine().has_scale) return emit(Opcode::Scale, x.type(), {mantissa, n});
  // In two factors, since 2^n itself may be out of range.
  const Value first = shift_right(field, 1);
  return mantissa * with_exponent_field(first, x) * with_exponent_field(field - first, x);
}

// e^x = 2^-halvings * scale * (1 + excess), for an x that keeps the scale a normal number.
struct Power {
  Value scale, excess;
};

Power split_exp(Value x, Numbers tail, size_t ln2_parts, int halvings = 0) {
  const auto [n, field, r] = reduce_by_ln2(x, format_of(x).bias - halvings, ln2_parts);
  const Value sum = polynomial(r, tail);
  return {with_exponent_field(field, x), fma(r * r, sum, r)};
}

// 1 - e^x, for x from -saturation to 0. The error of one part of ln(2) shrinks with e^x.
Value one_minus_exp(Value x) {
  const auto [scale, excess] = split_exp(x, format_of(x).exp_tail, 1);
  return fma(-scale, excess, 1 - scale);
}

// x = 2^exponent * (1 + fraction), with the second factor within sqrt(2) of 1. Where x has no
// finite logarithm, the exponent is that logarithm.
struct Logarithm {
  Value exponent, fraction;
};

Logarithm split_normal(Value x) {
  const Format& format = format_of(x);
  const int64_t root = float_to_bits(x.dtype(), std::sqrt(0.5)), one = float_to_bits(x.dtype(), 1);
  const Value shifted = bits(x) + (one - root);
  const Value field = shift_right(shifted, format.mantissa_bits);
  const Value mantissa = (shifted & ((int64_t{1} << format.mantissa_bits) - 1)) + root;
  return {(bitcast(field, x.dtype()) | format.rounder()) - (format.rounder() + format.bias),
          bitcast(mantissa, x.dtype()) - 1};
}

Logarithm split_log(Value x) {
  const Format& format = format_of(x);
  Builder& b = x.builder();
  const Value is_normal = (x >= std::ldexp(1, 1 - format.bias)) & (x < kInfinity);
  const Logarithm usual = split_normal(x);
  const Variable exponent = b.variable(usual.exponent), fraction = b.variable(usual.fraction);
  b.if_rarely(~all(is_normal), [&] {
    const Value is_tiny = (x > 0) & (x < 1);
    const Logarithm tiny =
        split_normal(select(is_tiny, x, 1) * std::ldexp(1, format.mantissa_bits));
    const Value special = invalid_where(x < 0, -infinite_where(x == 0, -x));
    const Value unusual = select(is_tiny, tiny.exponent - format.mantissa_bits, special);
    exponent.set(select(is_normal, exponent.get(), unusual));
    fraction.set(select(is_normal, fraction.get(), tiny.fraction));
  });
  return {exponent.get(), fraction.get()};
}

// ln(1 + f) = f + factor * tail.
struct Excess {
  Value factor, tail;
};

// ln(1 + f) = 2 atanh(s) for s = f / (2 + f), and 2s = f - s f.
Excess excess_by_atanh(Value f, Numbers tail) {
  const Value s = f / (f + 2), square = s * s;
  return {s, fma(square, polynomial(square, tail), -f)};
}

Excess log_excess(Value f) {
  if (!is_float32(f)) return excess_by_atanh(f, kAtanhTail64);
  const Value tail = polynomial(f, kLogTail32);
  return {f * f, tail};
}

Value log_near_one(Value f, Excess excess) { return fma(excess.factor, excess.tail, f); }
Value log_near_one(Value f) { return log_near_one(f, log_excess(f)); }

// ln(1 + f) times a constant in two parts. Only the last rounding is of the result's size.
Value scaled_log_near_one(Value f, Numbers scale) {
  const auto [factor, tail] = log_excess(f);
  return fma(f, scale[0], fma(factor * tail, scale[0], f * scale[1]));
}

// Of a Float64, to about 2^-64 of itself, since pow multiplies the error by up to 745.
Pair precise_log(Value x) {
  const auto [exponent, f] = split_log(x);
  const Pair divisor = exact_ordered_sum(x.builder().constant(x.type(), 2), f);
  const Value inverse = 1 / divisor.high, s = f * inverse;
  const Value s_low = fma(-s, divisor.low, fma(-s, divisor.high, f)) * inverse;

  const Pair square = exact_product(s, s), cube = exact_product(square.high, s);
  const Value cube_low = fma(square.low, s, cube.low);
  const Pair third = exact_product(cube.high, kTwoThirdsParts64[0]);
  const Value rest = fma(square.high, polynomial(square.high, kAtanhRest64), kTwoThirdsParts64[1]);
  Value low = fma(cube.high, rest, fma(cube_low, kTwoThirdsParts64[0], third.low));
  low = fma(s_low, fma(fma(square.high, 2, 2), square.high, 2), low);  // Times the derivative.

  const Pair near = exact_ordered_sum(s + s, third.high);
  const Pair whole = exact_product(exponent, kLn2Parts64[0]);
  const Pair sum = exact_ordered_sum(whole.high, near.high);
  low = (low + near.low) + (fma(exponent, kLn2Parts64[1], whole.low) + sum.low);
  return exact_ordered_sum(sum.high, low);
}

// Of finite numbers.
Value positive_pow(Value x, Value y) {
  if (is_float32(x)) {
    // Float64 has the bits that the product needs, with polynomials as short as Float32's.
    const auto [exponent, fraction] = split_log(x);
    const Value f = cast(fraction, DType::Float64);
    const Value logarithm = fma(cast(exponent, DType::Float64), std::numbers::ln2,
                                log_near_one(f, excess_by_atanh(f, kShortAtanhTail64)));
    const Value product = clamp(logarithm * cast(y, DType::Float64), -200, 200);
    const auto [scale, excess] = split_exp(product, kExpTail32, 1);
    return cast(fma(scale, excess, scale), DType::Float32);
  }
  const Pair logarithm = precise_log(x), product = exact_product(logarithm.high, y);
  const Value correction = fma(logarithm.low, y, product.low);
  return corrected_exp(product.high, select(abs(product.high) < 1000, correction, 0));
}

// One short polynomial for each of 16 pieces, whose coefficients fill a register per power.
Value piecewise_erf(Value a) {
  constexpr int kPieces = 16;
  const Value shifted = fma(a, 1 / kErfStep, format_of(a).rounder());
  const Value offset = fma(shifted - format_of(a).rounder(), -kErfStep, a);
  const Value piece = bits(shifted);
  Value sum;
  for (Numbers rest = kErfPieces32; !rest.empty(); rest = rest.first(rest.size() - kPieces)) {
    std::vector<int64_t> row;
    for (const double number : rest.last(kPieces)) row.push_back(float_to_bits(a.dtype(), number));
    const Value coefficient =
        emit(Opcode::Permute, a.type(), {a.emitter().literal(a.type(), row), piece});
    sum = sum ? fma(sum, offset, coefficient) : coefficient;
  }
  return sum;
}

Value positive_erf(Value a) {
  if (!is_float32(a)) {
    a = lesser(6, a);
    const Value near = fma(a, polynomial(a * a, kErfNearZero64), a);
    return select(a < 1, near, one_minus_exp(polynomial(a - 1, kLogErfc64)));
  }
  if (!a.emitter().fits(a.type())) {
    const Value low = positive_erf(half(a, 0));
    return concat(low, positive_erf(half(a, 1)));
  }
  a = lesser(4, a);
  if (a.lanes() == 16) return piecewise_erf(a);
  return one_minus_exp(fma(-a, polynomial(a, kLogErfcRatio32), -a));
}

}  // namespace

Value exp(Value x) { return corrected_exp(x, {}); }

Value expm1(Value x) {
  const Format& format = format_of(x);
  // Half of the result, since the scale alone may overflow where the result does not.
  const auto [scale, excess] =
      split_exp(clamp(x, -format.saturation, format.exp_overflow), format.exp_tail, 2, 1);
  const Value halved = fma(scale, excess, scale - 0.5);
  return select(abs(x) < std::ldexp(0.25, -format.mantissa_bits), x, halved + halved);
}

Value tanh(Value x) {
  const Format& format = format_of(x);
  const Value a = lesser(format.saturation / 2, abs(x));
  const auto [scale, excess] = split_exp(a + a, format.exp_tail, 1);
  const Value e = fma(scale, excess, scale - 1);
  return (e / (e + 2)) | sign_of(x);
}

Value log(Value x) {
  const auto [exponent, fraction] = split_log(x);
  return fma(exponent, std::numbers::ln2, log_near_one(fraction));
}

Value log2(Value x) {
  const auto [exponent, fraction] = split_log(x);
  return exponent + scaled_log_near_one(fraction, format_of(x).log2_e_parts);
}

Value log10(Value x) {
  const Format& format = format_of(x);
  const auto [exponent, fraction] = split_log(x);
  const Value near = scaled_log_near_one(fraction, format.log10_e_parts);
  return fma(exponent, format.log10_2_parts[0], fma(exponent, format.log10_2_parts[1], near));
}

Value log1p(Value x) {
  const Value sum = x + 1;
  const auto [exponent, fraction] = split_log(sum);
  // What the sum rounded away. It is NaN only beside a result that is not finite, and is dropped.
  const Value lost = greater((x - (sum - 1)) / sum, -1);
  return fma(exponent, std::numbers::ln2, log_near_one(fraction) + lost) | sign_of(x);
}

Value erf(Value x) {
  require(is_float(x.dtype()), "a math function needs a float");
  return positive_erf(abs(x)) | sign_of(x);
}

Value erfc(Value x) {
  const Format& format = format_of(x);
  const Value a = lesser(format.erfc_underflow, abs(x));
  const Value slope = polynomial((a - kErfcPivot) / (a + kErfcPivot), format.erfc_slope);
  const Pair square = exact_product(a, a);
  const Value tail = corrected_exp(-square.high, -square.low) / fma(a, slope, 1);
  return select(x < 0, 2 - tail, tail);
}

Value pow(Value x, Value y) {
  require(is_float(x.dtype()) && x.type() == y.type(), "pow needs two floats of one type");
  Builder& b = x.builder();
  const Value base = abs(x), has_finite_y = abs(y) < kInfinity;
  const Value is_ordinary = (base > 0) & (base < kInfinity) & has_finite_y;
  const Variable result =
      b.variable(positive_pow(select(is_ordinary, base, 1), select(has_finite_y, y, 0)));
  b.if_rarely(any(~is_ordinary | (x < 0)), [&] {
    const Value half_y = y * 0.5, is_whole = round(y) == y;
    const Value is_odd = is_whole & (round(half_y) != half_y);
    const Value limit = select((base > 1) == (y > 0), kInfinity, b.constant(x.type(), 0));
    const Value is_one = (y == 0) | (x == 1) | ((x == -1) & is_whole);
    Value magnitude = select(is_nan(x), x, select(is_nan(y), y, limit));
    magnitude = select(is_ordinary, result.get(), select(is_one, 1, magnitude));
    magnitude = infinite_where((x == 0) & (y < 0), magnitude);
    magnitude = invalid_where(is_ordinary & (x < 0) & ~is_whole, magnitude);
    result.set(magnitude | select(is_odd, sign_of(x), 0));
  });
  return result.get();
}

}  // namespace dy2st::kernels::loop
