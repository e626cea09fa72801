#include "frameworks/formulas/elementwise.h"

#include <array>
#include <cmath>

namespace dy2st::frameworks::formulas {
namespace {

bool is_bool(Value x) { return x.dtype() == DType::Bool; }

// Whether truncation rounded the quotient up, given the remainder that it left.
Value was_rounded_up(Value remainder, Value divisor) {
  return truth(remainder) & not_equal(remainder < 0, divisor < 0);
}

Value plain_power(Value x, double exponent) {
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return rsqrt(x);
  // Each product rounds, so longer chains would lose more than pow does.
  if (exponent == std::floor(exponent) && exponent >= -2 && exponent <= 4) {
    const Value product = integer_power(x, static_cast<int64_t>(std::abs(exponent)));
    return exponent < 0 ? 1 / product : product;
  }
  return apply(Op::Pow, x, scalar_like(x, exponent));
}

// The logarithm is that of x + shift.
Value weighted_logarithm(Op op, double shift, Value weight, Value x) {
  const Value product = select(equal(weight, 0) & ~is_nan(x), 0, weight * apply(op, x));
  return with_gradient(product, std::array{weight, x}, [&](Value g, Value) {
    const Value is_hidden = equal(weight, 0) & (x <= -shift);
    return std::vector{select(is_hidden, 0, weighted_logarithm(op, shift, g, x)),
                       g * weight / (shift == 0 ? x : x + shift)};
  });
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
  return flat(rounded(Op::Trunc, x / y));
}

Value truncating_remainder(Value x, Value y) {
  return is_float(x.dtype()) ? apply(Op::Fmod, x, y) : x - truncating_divide(x, y) * y;
}

Value floor_remainder(Value x, Value y) {
  const Value remainder = truncating_remainder(x, y);
  return with_gradient(where(was_rounded_up(remainder, y), remainder + y, remainder),
                       std::array{x, y},
                       [&](Value g, Value) { return std::vector{g, -g * floor_divide(x, y)}; });
}

Value floor_divide(Value x, Value y) {
  const Value remainder = truncating_remainder(x, y);
  const Value excess = cast(was_rounded_up(remainder, y), x.dtype());
  if (is_integer(x.dtype())) return x / y - excess;
  // As Python does it, since floor(x / y) is one too large where the division rounds up.
  const Value quotient = (x - remainder) / y - excess;
  const Value whole = rounded(Op::Floor, quotient);
  const Value nearest = where(quotient - whole > 0.5, whole + 1, whole);
  return flat(where(equal(y, 0), x / y, where(equal(quotient, 0), x / y * 0, nearest)));
}

Value integer_power(Value x, int64_t exponent) {
  if (exponent == 0) return broadcast_to(scalar_like(x, 1), shape_of(x));
  if (exponent == 1) return x;
  const Value half = integer_power(x, exponent / 2);
  return exponent % 2 == 0 ? half * half : half * half * x;
}

Value reciprocal(Value x) {
  return with_gradient(1 / x, x, [](Value g, Value y) { return -g * (y * y); });
}

Value rsqrt(Value x) {
  return with_gradient(1 / sqrt(x), x, [](Value g, Value y) { return -0.5 * g * (y * y * y); });
}

Value power(Value x, double exponent) {
  if (exponent == 0 || exponent == 1) return plain_power(x, exponent);
  return with_gradient(plain_power(x, exponent), x,
                       [&](Value g, Value) { return g * (exponent * power(x, exponent - 1)); });
}

Value power(Value x, Value exponent) {
  if (const auto known = as_constant(exponent)) return power(x, known->as_float());
  // The roots differ from pow at -0 and at minus infinity.
  const Value root = where(exponent > 0, sqrt(x), rsqrt(x));
  const Value y = where(equal(abs(exponent), 0.5), root, apply(Op::Pow, x, exponent));
  return with_gradient(y, x, [&](Value g, Value) {
    return select(equal(exponent, 0), 0, g * (exponent * power(x, exponent - 1)));
  });
}

Value log_add_exp(Value x, Value y) {
  const Value sum = where(is_infinite(x) & equal(x, y), x, maximum(x, y) + log1p(exp(-abs(x - y))));
  return with_gradient(sum, std::array{x, y}, [&](Value g, Value) {
    return std::vector{g / (1 + exp(y - x)), g / (1 + exp(x - y))};
  });
}

Value times_log(Value weight, Value x) { return weighted_logarithm(Op::Log, 0, weight, x); }
Value times_log1p(Value weight, Value x) { return weighted_logarithm(Op::Log1p, 1, weight, x); }

Value lerp(Value start, Value end, Value weight) {
  // Starting from the nearer end makes both ends exact.
  const Value is_near_start = abs(weight) < 0.5;
  const Value y =
      where(is_near_start, weight, weight - 1) * (end - start) + where(is_near_start, start, end);
  return with_gradient(y, std::array{start, end, weight}, [&](Value g, Value) {
    return std::vector{g * (1 - weight), g * weight, g * (end - start)};
  });
}

Value is_close(Value x, Value y, Value relative, Value absolute) {
  const Value error = abs(x - y);
  return equal(x, y) | (is_finite(error) & (error <= absolute + abs(relative * y)));
}

}  // namespace dy2st::frameworks::formulas
