// What the math functions share: the two formats, polynomials, and exact sums and products.
#pragma once

#include <cmath>
#include <limits>
#include <span>

#include "kernels/loop/builder.h"

namespace dy2st::kernels::loop {

using Numbers = std::span<const double>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// All that differs between the two dtypes, but for the choice of method.
struct Format {
  int mantissa_bits, bias;
  double exp_overflow;
  double saturation;      // Past this, e^-x is lost beside 1.
  double erfc_underflow;  // Past this, erfc is zero.
  double large_angle;     // Up to this, three parts of pi reduce an angle well enough.
  Numbers exp_tail, sin_tail, atan_tail, erfc_slope;
  Numbers ln2_parts, pi_parts, log2_e_parts, log10_e_parts, log10_2_parts;

  // Adding this rounds a small number to an integer, which then fills the sum's low bits.
  double rounder() const { return std::ldexp(1.5, mantissa_bits); }
};

const Format& format_of(Value x);

inline bool is_float32(Value x) { return x.dtype() == DType::Float32; }
inline Value bits(Value x) { return bitcast(x, bits_dtype(x.dtype())); }
inline Value sign_of(Value x) { return x & -0.0; }
inline Value is_nan(Value x) { return x != x; }  // NOLINT(misc-redundant-expression)

// A NaN stays one, since these give their second operand for it.
inline Value clamp(Value x, double low, double high) { return lesser(high, greater(low, x)); }

// The float whose exponent field is the low bits of `field`, and whose mantissa is zero.
Value with_exponent_field(Value field, Value like);

Value polynomial(Value x, Numbers coefficients);

// x, but an infinity or a NaN where the condition holds. These raise the flag for a division by
// zero or an invalid operation, which selecting a constant would not.
Value infinite_where(Value condition, Value x);
Value invalid_where(Value condition, Value x);

// A number of twice the precision, as an unevaluated sum.
struct Pair {
  Value high, low;
};

Pair exact_product(Operand a, Operand b);
Pair exact_sum(Value a, Value b);
Pair exact_ordered_sum(Value larger, Value smaller);  // Or `larger` is zero.

}  // namespace dy2st::kernels::loop
