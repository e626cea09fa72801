#include "frameworks/formulas/special.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "frameworks/formulas/chebyshev.h"
#include "frameworks/formulas/elementary.h"
#include "frameworks/formulas/elementwise.h"

namespace dy2st::frameworks::formulas {
namespace {

using std::numbers::pi;
using std::numbers::sqrt2;
using Exact = long double;

constexpr Exact kPi = std::numbers::pi_v<Exact>;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// The sum of a series whose first term is 1, until its terms no longer count.
template <class Ratio>
Exact summed(const Ratio& ratio) {
  Exact sum = 0, term = 1;
  for (int k = 1; sum + term != sum; ++k) {
    sum += term;
    term *= ratio(k);
  }
  return sum;
}

// The sum over k of B(2k) / divisor(2k) * t^(k - 1), for the Bernoulli numbers B.
Value stirling_series(Value t, double (*divisor)(double), size_t terms = 8) {
  constexpr double kNumbers[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                 5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
  Value sum = scalar_like(t, 0);
  for (size_t k = terms; k > 0; --k) {
    sum = sum * t + kNumbers[k - 1] / divisor(2 * static_cast<double>(k));
  }
  return sum;
}

// Pi times the distance from the nearest integer, which keeps its accuracy for any x.
Value reduced_angle(Value x) { return (x - rounded(Op::Round, x)) * pi; }

// erfinv(x) / x, as a function of w = -log(1 - x^2).
Exact exact_erf_ratio(Exact w) {
  const Exact x = std::sqrt(-std::expm1(-w)), target = -w - std::log1p(x);
  Exact y = std::sqrt(w);
  constexpr int kNewtonSteps = 6;
  for (int i = 0; i < kNewtonSteps; ++i) {
    const Exact tail = std::erfc(y), logarithm = y < 1 ? std::log1p(-std::erf(y)) : std::log(tail);
    y += (logarithm - target) * tail * std::exp(y * y) * std::sqrt(kPi) / 2;
  }
  return y / x;
}

constexpr double kErfCentre = 5;  // The largest w outside the tails.

ChebyshevFit erf_tail(double most) {
  return {std::log(kErfCentre), std::log(most),
          [](Exact v) { return exact_erf_ratio(std::exp(v)) * std::exp(-v / 2); }};
}

Value erf_ratio(Value w, const ChebyshevFit& tail) {
  static const ChebyshevFit centre(0, kErfCentre, exact_erf_ratio);
  return where(w < kErfCentre, centre(w), where(w < kInfinity, tail(log(w)) * sqrt(w), w));
}

Exact exact_scaled_erfc(Exact x) {
  if (x < 8) return std::exp(x * x) * std::erfc(x);
  return summed([&](Exact k) { return (1 - 2 * k) / (2 * x * x); }) / (x * std::sqrt(kPi));
}

Value scaled_erfc_of_size(Value x) {
  constexpr double kMiddle = 4;
  static const ChebyshevFit fit(0, 1, [](Exact t) {
    const Exact at = kMiddle / t - kMiddle;
    return exact_scaled_erfc(at) * (at + 0.5L);
  });
  return fit(kMiddle / (abs(x) + kMiddle)) / (abs(x) + 0.5);
}

// Also divided by (x / 2)^order.
Exact exact_scaled_bessel(int order, Exact x) {
  if (x < 30) return summed([&](Exact k) { return x * x / (4 * k * (k + order)); }) * std::exp(-x);
  const auto ratio = [&](Exact k) { return ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * x); };
  return summed(ratio) / std::sqrt(2 * kPi * x) / std::pow(x / 2, order);
}

template <int order>
Value scaled_bessel(Value x) {
  constexpr double kEdge = 8;
  // The factors level each function out, so that the fit's error is small beside all its values.
  static const ChebyshevFit near(0, kEdge, [](Exact at) {
    return exact_scaled_bessel(order, at) * (1 + at * (order == 0 ? 0.75L : 3));
  });
  static const ChebyshevFit far(0, 1, [](Exact t) {
    const Exact at = kEdge / t;
    return exact_scaled_bessel(order, at) * std::pow(at / 2, order) * std::sqrt(at);
  });
  const Value size = abs(x), outer = far(kEdge / size) / sqrt(size);
  if (order == 0) return where(size < kEdge, near(size) / (1 + size * 0.75), outer);
  const Value positive = where(size < kEdge, near(size) / (2 + size * 6) * size, outer);
  return where(x < 0, -positive, positive);
}

// How far the derivatives of log_gamma are moved up, to where Stirling's series converges.
constexpr int kShift = 8;

// Below a half it is reflected, by the sine of an angle that stands for pi x.
Value trigamma_series(Value x, Value angle, int shift, size_t terms) {
  const Value is_reflected = x < 0.5, z = where(is_reflected, 1 - x, x);
  const Value inverse = 1 / (z + shift), square = inverse * inverse;
  const Value series = stirling_series(square, [](double) { return 1.0; }, terms);
  Value sum = inverse + square * (0.5 + inverse * series);
  for (int k = shift - 1; k >= 0; --k) sum = sum + power(z + k, -2);
  return where(is_reflected, pi * pi * power(sin(select(~is_reflected, 1, angle)), -2) - sum, sum);
}

// torch's has ten digits, and is finite at the negative poles, where pi x is rounded. Its own
// derivative has neither flaw.
Value trigamma(Value x) {
  const Value wide = cast(x, DType::Float64);
  const Value rough = trigamma_series(wide, cast(x * pi, DType::Float64), 6, 3);
  const Value exact = trigamma_series(wide, reduced_angle(wide), kShift, 8);
  return cast(differentiated_as(rough, exact), x.dtype());
}

// The slope of I1, given I0 and I1, or the same with all three scaled.
Value bessel_slope(Value x, Value i0, Value i1) {
  const Value is_tiny = abs(x) <= (x.dtype() == DType::Float64 ? 0x1p-52 : 0x1p-23);
  return select(is_tiny, 0.5, i0 - i1 / select(is_tiny, 1, x));
}

}  // namespace

Value sinc(Value x) {
  const Value angle = x * pi;
  return with_gradient(select(equal(x, 0), 1, sin(angle) / angle), x, [&](Value g, Value) {
    return select(equal(x, 0), 0, g * ((angle * cos(angle) - sin(angle)) / (angle * x)));
  });
}

// Both gamma functions work in Float64, since their terms cancel near their zeros.
Value log_gamma(Value x) {
  constexpr double kEdge = 8, kMiddle = 3;
  static const ChebyshevFit fit(kMiddle / (kEdge + kMiddle), kMiddle / (1 + kMiddle), [](Exact t) {
    const Exact at = kMiddle / t - kMiddle;
    return std::lgamma(at) / ((at - 1) * (at - 2)) * (at + 2);
  });
  const Value wide = cast(x, DType::Float64), z = abs(wide), logarithm = log(z);
  const Value raised = where(z < 1, z + 1, z), other_root = where(z < 1, z, z - 2);
  const Value near =
      (z - 1) * other_root * fit(kMiddle / (raised + kMiddle), x.dtype()) / (raised + 2);
  const Value far = (z - 0.5) * (logarithm - 1) + (std::log(2 * pi) - 1) / 2 +
                    stirling_series(1 / (z * z), [](double n) { return n * (n - 1); }) / z;
  const Value positive = where(z < kEdge, where(z < 1, near - logarithm, near + 0), far);
  const Value reflected = -log(abs(sin(reduced_angle(z))) * (1 / pi)) - logarithm - positive;
  const Value is_pole = (wide <= 0) & equal(z, rounded(Op::Round, z));
  const Value y = select(is_pole, kInfinity, where(wide < 0, reflected, positive));
  return with_gradient(cast(y, x.dtype()), x, [&](Value g, Value) { return g * digamma(x); });
}

Value digamma(Value x) {
  const Value wide = cast(x, DType::Float64), z = where(wide < 0, 1 - wide, wide);
  const Value inverse = 1 / (z + kShift), square = inverse * inverse;
  Value sum = 0.5 * inverse + square * stirling_series(square, [](double n) { return n; });
  for (int k = kShift - 1; k > 0; --k) sum = sum + 1 / (z + k);
  const Value positive = log(z + kShift) - sum - 1 / z, angle = reduced_angle(wide);
  const Value reflected = select(equal(angle, 0), kNan, positive - pi / tan(angle));
  return with_gradient(cast(where(wide < 0, reflected, positive), x.dtype()), x,
                       [&](Value g, Value) { return g * trigamma(x); });
}

Value inverse_erf(Value x) {
  // As far as the floats next to 1 reach.
  static const ChebyshevFit single_tail = erf_tail(16.5), double_tail = erf_tail(37);
  const Value ratio =
      erf_ratio(-log((1 - x) * (1 + x)), x.dtype() == DType::Float64 ? double_tail : single_tail);
  return with_gradient(x * ratio, x,
                       [](Value g, Value y) { return std::sqrt(pi) / 2 * exp(y * y) * g; });
}

Value scaled_erfc(Value x) {
  const Value positive = scaled_erfc_of_size(x);
  return with_gradient(where(x < 0, 2 * exp(x * x) - positive, positive), x,
                       [&](Value g, Value y) { return (2 * x * y - 2 / std::sqrt(pi)) * g; });
}

Value log_normal_cdf(Value x) {
  const Value t = x * (sqrt2 / 2);
  return with_gradient(
      where(x < -1, log(scaled_erfc_of_size(t) * 0.5) - t * t, log1p(erfc(t) * -0.5)), x,
      [&](Value g, Value y) { return g * (1 / std::sqrt(2 * pi)) * exp(-(y + x * x * 0.5)); });
}

Value inverse_normal_cdf(Value p) {
  static const ChebyshevFit tail = erf_tail(745);  // As far as the least float reaches.
  return with_gradient((p - 0.5) * (2 * sqrt2) * erf_ratio(-log(4 * p * (1 - p)), tail), p,
                       [](Value g, Value y) { return g * std::sqrt(2 * pi) * exp(y * y * 0.5); });
}

Value bessel_i0(Value x) {
  return with_gradient(exp(abs(x)) * scaled_bessel<0>(x), x,
                       [&](Value g, Value) { return g * bessel_i1(x); });
}

Value bessel_i1(Value x) {
  return with_gradient(exp(abs(x)) * scaled_bessel<1>(x), x,
                       [&](Value g, Value y) { return g * bessel_slope(x, bessel_i0(x), y); });
}

Value scaled_bessel_i0(Value x) {
  return with_gradient(scaled_bessel<0>(x), x,
                       [&](Value g, Value y) { return g * (scaled_bessel_i1(x) - sign(x) * y); });
}

Value scaled_bessel_i1(Value x) {
  return with_gradient(scaled_bessel<1>(x), x, [&](Value g, Value y) {
    return g * bessel_slope(x, scaled_bessel_i0(x) - sign(x) * y, y);
  });
}

}  // namespace dy2st::frameworks::formulas
