#include "frameworks/formulas/chebyshev.h"

#include <cmath>
#include <numbers>
#include <utility>

#include "frameworks/formulas/elementwise.h"

namespace dy2st::frameworks::formulas {

ChebyshevFit::ChebyshevFit(double low, double high,
                           const std::function<long double(long double)>& function)
    : low_(low), high_(high) {
  constexpr int kSamples = 56;
  std::vector<long double> sums(kSamples);
  for (int i = 0; i < kSamples; ++i) {
    const long double t = std::cos(std::numbers::pi_v<long double> * (i + 0.5L) / kSamples);
    const long double weight = function(((1 - t) * low + (1 + t) * high) / 2) * 2 / kSamples;
    long double polynomial = 1, previous = t;
    for (long double& sum : sums) {
      sum += weight * polynomial;
      previous = std::exchange(polynomial, 2 * t * polynomial - previous);
    }
  }
  sums[0] /= 2;
  coefficients_.assign(sums.begin(), sums.end());
}

Value ChebyshevFit::operator()(Value x, DType precision) const {
  const double negligible =
      std::abs(coefficients_[0]) * (precision == DType::Float64 ? 0x1p-55 : 0x1p-26);
  size_t last = coefficients_.size() - 1;
  while (last > 3 && std::abs(coefficients_[last]) < negligible) --last;

  // Clenshaw's recurrence, on the even and the odd terms apart, which halves the longest chain.
  const Value t = (x - (low_ + high_) / 2) * (2 / (high_ - low_)), step = 4 * t * t - 2;
  const auto recur = [&](size_t parity) {
    size_t k = last - (last + parity) % 2;
    Value sum = scalar_like(x, coefficients_[k]), earlier = scalar_like(x, 0);
    while ((k -= 2) > parity)
      earlier = std::exchange(sum, step * sum + (coefficients_[k] - earlier));
    return (parity == 0 ? step * 0.5 : step - 1) * sum + (coefficients_[parity] - earlier);
  };
  const Value even = recur(0);
  return even + t * recur(1);
}

}  // namespace dy2st::frameworks::formulas
