#include "kernels/loop/math.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "kernels/loop/coefficients.h"
#include "kernels/loop/emitter.h"
#include "kernels/loop/lanes.h"

namespace dy2st::kernels::loop {
namespace {

using Numbers = std::span<const double>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// All that differs between the two dtypes, but for the choice of method.
struct Format {
  int mantissa_bits, bias;
  double exp_overflow;
  double saturation;   // Past this, e^-x is lost beside 1.
  double large_angle;  // Up to this, three parts of pi reduce an angle well enough.
  Numbers exp_tail, sin_tail, ln2_parts, pi_parts;

  // Adding this rounds a small number to an integer, which then fills the sum's low bits.
  double rounder() const { return std::ldexp(1.5, mantissa_bits); }
};

constexpr Format kFloat32{23, 127, 89, 20, 0x1p16, kExpTail32, kSinTail32, kLn2Parts32, kPiParts32};
constexpr Format kFloat64{52,         1023,       710,         40,        0x1p40,
                          kExpTail64, kSinTail64, kLn2Parts64, kPiParts64};

bool is_float32(Value x) { return x.dtype() == DType::Float32; }

const Format& format_of(Value x) {
  require(is_float(x.dtype()), "a math function needs a float");
  return is_float32(x) ? kFloat32 : kFloat64;
}

Value bits(Value x) { return bitcast(x, bits_dtype(x.dtype())); }
Value sign_of(Value x) { return x & -0.0; }
Value is_nan(Value x) { return x != x; }  // NOLINT(misc-redundant-expression)

// A NaN stays one, since these give their second operand for it.
Value clamp(Value x, double low, double high) { return lesser(high, greater(low, x)); }

Value polynomial(Value x, Numbers coefficients) {
  Value sum = x.builder().constant(x.type(), coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = fma(sum, x, coefficients[i]);
  return sum;
}

// A number of twice the precision, as an unevaluated sum.
struct Pair {
  Value high, low;
};

Pair exact_product(Operand a, Operand b) {
  const Value high = a * b;
  return {high, fma(a, b, -high)};
}

// `larger` is zero, or at least as large as `smaller`.
Pair exact_ordered_sum(Value larger, Value smaller) {
  const Value high = larger + smaller;
  return {high, (larger - high) + smaller};
}

Pair exact_sum(Value a, Value b) {
  const Value high = a + b, share = high - a;
  return {high, (a - (high - share)) + (b - share)};
}

// The float whose exponent field is the low bits of `field`, and whose mantissa is zero.
Value with_exponent_field(Value field, Value like) {
  return bitcast(shift_left(field, format_of(like).mantissa_bits), like.dtype());
}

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
    const Logarithm tiny = split_normal(x * std::ldexp(1, format.mantissa_bits));
    const Value special = select(x == 0, -kInfinity, select(x < 0, kNaN, x));
    const Value unusual = select((x > 0) & (x < 1), tiny.exponent - format.mantissa_bits, special);
    exponent.set(select(is_normal, exponent.get(), unusual));
    fraction.set(select(is_normal, fraction.get(), tiny.fraction));
  });
  return {exponent.get(), fraction.get()};
}

// ln(1 + f) = 2 atanh(s) for s = f / (2 + f), and 2s = f - s f.
Value log_by_atanh(Value f, Numbers tail) {
  const Value s = f / (f + 2), square = s * s;
  return fma(s, fma(square, polynomial(square, tail), -f), f);
}

Value log_near_one(Value f) {
  if (!is_float32(f)) return log_by_atanh(f, kAtanhTail64);
  const Value tail = polynomial(f, kLogTail32);
  return fma(f * f, tail, f);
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
  // Beside an infinity the low part is NaN, which this drops.
  return exact_ordered_sum(sum.high, greater(low, -1));
}

// |x|^y, or NaN where that takes a product of zero and infinity.
Value positive_pow(Value x, Value y) {
  if (is_float32(x)) {
    // Float64 has the bits that the product needs, with polynomials as short as Float32's.
    const auto [exponent, fraction] = split_log(x);
    const Value logarithm = fma(cast(exponent, DType::Float64), std::numbers::ln2,
                                log_by_atanh(cast(fraction, DType::Float64), kShortAtanhTail64));
    const Value product = clamp(logarithm * cast(y, DType::Float64), -200, 200);
    const auto [scale, excess] = split_exp(product, kExpTail32, 1);
    return cast(fma(scale, excess, scale), DType::Float32);
  }
  const Pair logarithm = precise_log(x), product = exact_product(logarithm.high, y);
  const Value correction = fma(logarithm.low, y, product.low);
  return corrected_exp(product.high, select(abs(product.high) < 1000, correction, 0));
}

// x times (-1)^n, where n is the low bits of `rounded`.
Value alternate(Value x, Value rounded) {
  return x ^ bitcast(shift_left(bits(rounded), 8 * item_size(x.dtype()) - 1), x.dtype());
}

// The angle within pi / 2 of zero that has the sine of x + phase * pi, for a Float64 that is not
// small. Each digit of 1 / pi is multiplied by x exactly, from the first whose product is not even.
Value reduce_large_angle(Value x, double phase) {
  constexpr int kDigitBits = 48, kDigits = 5;
  Builder& b = x.builder();
  std::vector<int64_t> words;
  for (const double digit : kInversePi) words.push_back(float_to_bits(DType::Float64, digit));
  const Value digits = b.table(words);

  // The last bit of x is worth 2^(field - 1075). The product and shift divide by 48.
  const Value field = cast(shift_right(bits(abs(x)), kFloat64.mantissa_bits), DType::Int32);
  const Value first = shift_right(greater(field - (1076 - kDigitBits), 0) * 1366, 16);
  const Value scale =
      with_exponent_field(cast(kFloat64.bias - first * kDigitBits, DType::Int64), x);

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
  return alternate(fma(high.get(), kPiParts64[0], small), turns.get() + kFloat64.rounder());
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

// One short polynomial for each of 16 pieces, whose coefficients fill a register per power.
Value piecewise_erf(Value a) {
  constexpr int kPieces = 16;
  const Value shifted = fma(a, 1 / kErfStep, kFloat32.rounder());
  const Value offset = fma(shifted - kFloat32.rounder(), -kErfStep, a);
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
    const Value near = fma(a, polynomial(a * a, kErfNearZero64), a);
    return select(a < 1, near, one_minus_exp(polynomial(lesser(6, a) - 1, kLogErfc64)));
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

Value sin(Value x) { return shifted_sin(x, 0); }
Value cos(Value x) { return shifted_sin(x, 0.5); }

Value pow(Value x, Value y) {
  require(is_float(x.dtype()) && x.type() == y.type(), "pow needs two floats of one type");
  Builder& b = x.builder();
  const Value magnitude = positive_pow(abs(x), y);
  const Variable result = b.variable(magnitude);
  b.if_rarely(any((x <= 0) | is_nan(magnitude)), [&] {
    const Value is_whole = round(y) == y, is_odd = is_whole & (round(y * 0.5) != y * 0.5);
    const Value is_one = (y == 0) | (x == 1) | ((x == -1) & is_whole);
    const Value is_complex = (x < 0) & (x > -kInfinity) & ~is_whole;
    const Value unsigned_result = select(is_one, 1, select(is_complex, kNaN, result.get()));
    result.set(unsigned_result | select(is_odd, sign_of(x), 0));
  });
  return result.get();
}

}  // namespace dy2st::kernels::loop
