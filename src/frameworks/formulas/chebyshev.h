// Approximating a smooth function on an interval by a sum of Chebyshev polynomials.
#pragma once

#include <functional>
#include <vector>

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

class ChebyshevFit {
 public:
  // Samples the function, which has to be accurate beyond a double and keep its order of magnitude.
  ChebyshevFit(double low, double high, const std::function<long double(long double)>& function);

  // With as many terms as a result of dtype `precision` needs.
  Value operator()(Value x, DType precision) const;
  Value operator()(Value x) const { return (*this)(x, x.dtype()); }

 private:
  double low_, high_;
  std::vector<double> coefficients_;
};

}  // namespace dy2st::frameworks::formulas
