// Special functions, for Float32 and Float64.
#pragma once

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

Value sinc(Value x);  // Of pi x.
Value log_gamma(Value x);
Value digamma(Value x);

Value inverse_erf(Value x);
Value scaled_erfc(Value x);  // Times e^(x^2).
Value log_normal_cdf(Value x);
Value inverse_normal_cdf(Value p);

// The modified Bessel functions of the first kind, and the same times e^-|x|.
Value bessel_i0(Value x);
Value bessel_i1(Value x);
Value scaled_bessel_i0(Value x);
Value scaled_bessel_i1(Value x);

}  // namespace dy2st::frameworks::formulas
