#include "frameworks/formulas/elementwise.h"

#include <cmath>
#include <numbers>

namespace dy2st::frameworks::formulas {
namespace {

bool is_bool(Value x) { return x.dtype() == DType::Bool; }

// Whether truncation rounded the quotient up, given the remainder that it left.
Value was_rounded_up(Value remainder, Value divisor) {
  return truth(remainder) & not_equal(remainder < 0, divisor < 0);
}

}  // namespace

Value add(Value x, Value y) { return is_bool(x) ? x | y : x + y; }
Value multiply(Value x, Value y) { return is_bool(x) ? x & y : x * y; }
Value less(Value x, Value y) { return is_bool(x) ? ~x & y : x < y; }
Value less_equal(Value x, Value y) { return is_bool(x) ? ~x | y : x <= y; }
Value minimum(Value x, Value y) { return apply(is_bool(x) ? Op::And : Op::Min, x, y); }
Value maximum(Value x, Value y) { return apply(is_bool(x) ? Op::Or : Op::Max, x, y); }

Value is_nan(Value x) { return not_equal(x, x); }
Value is_infinite(Value x) { return is_float(x.dtype()) ? equal(abs(x), kInfinity) : is_nan(x); }
Value is_finite(Value x) { return is_float(x.dtype()) ? abs(x) < kInfinity : equal(x, x); }
Value sign(Value x) { return is_bool(x) ? x : cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()); }
Value heaviside(Value x, Value at_zero) {
  return where(equal(x, 0), at_zero, cast(less(scalar_like(x, 0), x), x.dtype()));
}
Value rounded(Op op, Value x) { return is_float(x.dtype()) ? apply(op, x) : x; }

Value truncating_divide(Value x, Value y) {
  if (is_integer(x.dtype())) check(truth(y));
  return rounded(Op::Trunc, x / y);
}

Value truncating_remainder(Value x, Value y) {
  return is_float(x.dtype()) ? apply(Op::Fmod, x, y) : x - truncating_divide(x, y) * y;
}

Value floor_remainder(Value x, Value y) {
  const Value remainder = truncating_remainder(x, y);
  return where(was_rounded_up(remainder, y), remainder + y, remainder);
}

Value floor_divide(Value x, Value y) {
  const Value remainder = truncating_remainder(x, y);
  const Value excess = cast(was_rounded_up(remainder, y), x.dtype());
  if (is_integer(x.dtype())) return x / y - excess;
  // As Python does it, since floor(x / y) is one too large where the division rounds up.
  const Value quotient = (x - remainder) / y - excess;
  const Value whole = rounded(Op::Floor, quotient);
  const Value nearest = where(quotient - whole > 0.5, whole + 1, whole);
  return where(equal(y, 0), x / y, where(equal(quotient, 0), x / y * 0, nearest));
}

Value integer_power(Value x, int64_t exponent) {
  if (exponent == 0) return broadcast_to(scalar_like(x, 1), shape_of(x));
  if (exponent == 1) return x;
  const Value half = integer_power(x, exponent / 2);
  return exponent % 2 == 0 ? half * half : half * half * x;
}

Value power(Value x, double exponent) {
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return rsqrt(x);
  // Each product rounds, so longer chains would lose more than pow does.
  if (exponent == std::floor(exponent) && exponent >= -2 && exponent <= 4) {
    const Value product = integer_power(x, static_cast<int64_t>(std::abs(exponent)));
    return exponent < 0 ? 1 / product : product;
  }
  return apply(Op::Pow, x, scalar_like(x, exponent));
}

Value power(Value x, Value exponent) {
  if (const auto known = as_constant(exponent)) return power(x, known->as_float());
  // The roots differ from pow at -0 and at minus infinity.
  const Value root = where(exponent > 0, sqrt(x), rsqrt(x));
  return where(equal(abs(exponent), 0.5), root, apply(Op::Pow, x, exponent));
}

Value log_add_exp(Value x, Value y) {
  return where(is_infinite(x) & equal(x, y), x, maximum(x, y) + log1p(exp(-abs(x - y))));
}

Value lerp(Value start, Value end, Value weight) {
  // Starting from the nearer end makes both ends exact.
  const Value is_near_start = abs(weight) < 0.5;
  return where(is_near_start, weight, weight - 1) * (end - start) +
         where(is_near_start, start, end);
}

Value is_close(Value x, Value y, Value relative, Value absolute) {
  const Value error = abs(x - y);
  return equal(x, y) | (is_finite(error) & (error <= absolute + abs(relative * y)));
}

Value sigmoid(Value x) { return 1 / (1 + exp(-x)); }
Value log_sigmoid(Value x) { return at_most(x, 0) - log1p(exp(-abs(x))); }
Value silu(Value x) { return x / (1 + exp(-x)); }
Value gelu(Value x) { return x * 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2))); }

Value gelu_by_tanh(Value x) {
  constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1 + tanh(kSqrtTwoOverPi * (x + 0.044715 * (x * x * x))));
}

Value softplus(Value x, double beta, double threshold) {
  return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta);
}

Value elu(Value x, double alpha, double scale) {
  return where(x < 0, expm1(x) * (alpha * scale), x * scale);
}

Value hard_sigmoid(Value x) { return at_most(at_least(x + 3, 0), 6) / 6; }
Value hard_swish(Value x) { return x * at_most(at_least(x + 3, 0), 6) / 6; }

}  // namespace dy2st::frameworks::formulas
