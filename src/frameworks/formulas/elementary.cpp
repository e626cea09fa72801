#include "frameworks/formulas/elementary.h"

#include <array>
#include <numbers>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/float_parts.h"

namespace dy2st::frameworks::formulas {
namespace {

// Past this, e^x may overflow where e^x / 2 does not, and 1 is nothing beside its square root.
constexpr double kLargeExponent = 80;
// Past this, a square may overflow, and 1 is nothing beside the number itself.
constexpr double kLarge = 0x1p60;

// The product is accurate near 1, but its own slope there would make NaN of an infinite gradient.
Value one_minus_square(Value x) {
  return with_gradient((1 - x) * (1 + x), x, [&](Value g, Value) { return g * (-2 * x); });
}

Value other_leg(Value x) { return sqrt(one_minus_square(x)); }

// log1p(excess), which for a large x is log(2 x).
Value log_of_sum_with_root(Value x, Value excess) {
  const Value logarithm = log1p(where(x > kLarge, x, excess));
  return where(x > kLarge, logarithm + std::numbers::ln2, logarithm);
}

}  // namespace

Value tan(Value x) {
  return with_gradient(sin(x) / cos(x), x, [](Value g, Value y) { return g * (1 + y * y); });
}

Value asin(Value x) {
  return with_gradient(atan2(x, other_leg(x)), x, [&](Value g, Value) { return g / other_leg(x); });
}

Value acos(Value x) {
  return with_gradient(atan2(other_leg(x), x), x,
                       [&](Value g, Value) { return -g / other_leg(x); });
}

Value atan(Value x) {
  return with_gradient(atan2(x, scalar_like(x, 1)), x,
                       [&](Value g, Value) { return g / (x * x + 1); });
}

Value sinh(Value x) {
  const Value size = abs(x), is_large = size > kLargeExponent;
  const Value t = expm1(where(is_large, size * 0.5, size));
  const Value y = copy_sign(where(is_large, 0.5 * t * t, 0.5 * (t + t / (t + 1))), x);
  return with_gradient(y, x, [&](Value g, Value) { return g * cosh(x); });
}

Value cosh(Value x) {
  const Value size = abs(x), is_large = size > kLargeExponent;
  const Value t = exp(where(is_large, size * 0.5, size));
  const Value y = where(is_large, 0.5 * t * t, 0.5 * t + 0.5 / t);
  return with_gradient(y, x, [&](Value g, Value) { return g * sinh(x); });
}

Value asinh(Value x) {
  const Value size = abs(x);
  const Value y = copy_sign(log_of_sum_with_root(size, size + x * x / (1 + sqrt(1 + x * x))), x);
  return with_gradient(y, x, [&](Value g, Value) { return g * rsqrt(1 + x * x); });
}

Value acosh(Value x) {
  const Value t = x - 1;
  const Value y = log_of_sum_with_root(x, t + sqrt(select(t < 0, -1, t * (x + 1))));
  return with_gradient(y, x, [&](Value g, Value) { return g * rsqrt(0.0 - one_minus_square(x)); });
}

Value atanh(Value x) {
  const Value size = abs(x);
  const Value y = copy_sign(0.5 * log1p((size + size) / (1 - size)), x);
  return with_gradient(y, x, [&](Value g, Value) { return g / one_minus_square(x); });
}

Value hypot(Value x, Value y) {
  const bool is_double = x.dtype() == DType::Float64;
  const double limit = is_double ? 0x1p500 : 0x1p50, factor = is_double ? 0x1p600 : 0x1p90;
  const Value larger = maximum(abs(x), abs(y));
  // A power of two that keeps the larger square in range, or its reciprocal.
  const auto scale = [&](double up) {
    return select(larger > limit, 1 / up, select(larger < 1 / limit, up, scalar_like(x, 1)));
  };
  const Value a = x * scale(factor), b = y * scale(factor);
  const Value length =
      select(is_infinite(x) | is_infinite(y), kInfinity, sqrt(a * a + b * b) * scale(1 / factor));
  return with_gradient(length, std::array{x, y}, [&](Value g, Value result) {
    return std::vector{g * x / result, g * y / result};
  });
}

Value cbrt(Value x) {
  const Value size = abs(x), guess = exp(log(size) * (1.0 / 3));
  const Value root = guess - (guess - size / (guess * guess)) * (1.0 / 3);
  return where(equal(x, 0) | is_infinite(x), x, copy_sign(root, x));
}

Value exp2(Value x) {
  const double beyond_range = x.dtype() == DType::Float64 ? 1200 : 200;
  const Value bounded = at_most(at_least(x, -beyond_range), beyond_range);
  const Value whole = rounded(Op::Round, bounded);
  const Value fraction = exp((bounded - whole) * std::numbers::ln2);
  return with_gradient(ldexp_of_fraction(fraction, cast(whole, DType::Int32)), x,
                       [](Value g, Value y) { return g * y * std::numbers::ln2; });
}

Value log_add_exp2(Value x, Value y) {
  const Value excess = log1p(exp2(-abs(x - y))) * std::numbers::log2e;
  const Value sum = where(equal(x, y), x + 1, maximum(x, y) + excess);
  return with_gradient(sum, std::array{x, y}, [&](Value g, Value) {
    return std::vector{g / (1 + exp2(y - x)), g / (1 + exp2(x - y))};
  });
}

}  // namespace dy2st::frameworks::formulas
