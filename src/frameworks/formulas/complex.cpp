#include "frameworks/formulas/complex.h"

#include "frameworks/formulas/elementary.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/float_parts.h"

namespace dy2st::frameworks::formulas {
namespace {

Value times_i(Value z) { return make_complex(-imaginary_part(z), real_part(z)); }
Value over_i(Value z) { return make_complex(imaginary_part(z), -real_part(z)); }

// A denormal one has too few digits to go on with, so it fails a check.
Value normal_magnitude(Value a, Value b) {
  const Value length = hypot(a, b);
  check(equal(length, 0) | ~(length < (a.dtype() == DType::Float64 ? 0x1p-1021 : 0x1p-125)));
  return length;
}

// Near the unit circle, the magnitude itself has too few digits left for its logarithm.
Value log_of_magnitude(Value z) {
  const Value a = abs(real_part(z)), b = abs(imaginary_part(z));
  const Value larger = maximum(a, b), smaller = minimum(a, b);
  const Value is_near = (larger > 0.5) & (larger < 2);
  const Value excess = (larger - 1) * (larger + 1) + smaller * smaller;
  return where(is_near, 0.5 * log1p(excess), log(normal_magnitude(a, b)));
}

}  // namespace

Value conjugate(Value z) {
  return is_complex(z.dtype()) ? make_complex(real_part(z), -imaginary_part(z)) : z;
}

Value magnitude(Value z) {
  return is_complex(z.dtype()) ? hypot(real_part(z), imaginary_part(z)) : abs(z);
}

Value angle(Value z) { return atan2(imaginary_part(z), real_part(z)); }

Value polar(Value radius, Value angle) {
  const Value real = radius * cos(angle);
  return make_complex(real, radius * sin(angle));
}

Value finite_or_fail(Value z) {
  const Value is_real_finite = is_finite(real_part(z));
  check(is_real_finite & is_finite(imaginary_part(z)));
  return z;
}

Value complex_exp(Value z) { return finite_or_fail(polar(exp(real_part(z)), imaginary_part(z))); }

Value complex_log(Value z) {
  const Value real = log_of_magnitude(z);
  return finite_or_fail(make_complex(real, angle(z)));
}

// The larger part comes of a sum and the smaller of a quotient, so that nothing cancels.
Value complex_sqrt(Value z) {
  const Value a = real_part(z), b = imaginary_part(z);
  const Value larger = sqrt((abs(a) + normal_magnitude(a, b)) * 0.5);
  const Value smaller = where(equal(b, 0), scalar_like(b, 0), abs(b) / (larger + larger));
  const Value real = where(a < 0, smaller, larger);
  return finite_or_fail(make_complex(real, copy_sign(where(a < 0, larger, smaller), b)));
}

// The exponent magnifies the logarithm's error, so that is kept small.
Value complex_power(Value z, Value exponent) {
  const Value logarithm = complex_log(cast(z, DType::Complex128));
  const Value product = cast(exponent, DType::Complex128) * logarithm;
  return finite_or_fail(cast(complex_exp(product), z.dtype()));
}

Value complex_sin(Value z) { return over_i(complex_sinh(times_i(z))); }
Value complex_cos(Value z) { return complex_cosh(times_i(z)); }
Value complex_tan(Value z) { return over_i(complex_tanh(times_i(z))); }

Value complex_sinh(Value z) {
  const Value a = real_part(z), b = imaginary_part(z), real = sinh(a) * cos(b);
  return finite_or_fail(make_complex(real, cosh(a) * sin(b)));
}

Value complex_cosh(Value z) {
  const Value a = real_part(z), b = imaginary_part(z), real = cosh(a) * cos(b);
  return finite_or_fail(make_complex(real, sinh(a) * sin(b)));
}

// sinh z times the conjugate of cosh z, over a sum of squares, which cannot cancel at the poles.
Value complex_tanh(Value z) {
  const Value a = real_part(z), b = imaginary_part(z), s = sinh(a), c = cos(b);
  const Value divisor = s * s + c * c, real = s * cosh(a) / divisor;
  return finite_or_fail(make_complex(real, sin(b) * c / divisor));
}

}  // namespace dy2st::frameworks::formulas
