// Functions of complex numbers. The builder has their arithmetic.
#pragma once

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

// These take real values as well. The second and third give real ones.
Value conjugate(Value z);
Value magnitude(Value z);
Value angle(Value z);

Value polar(Value radius, Value angle);

// Libraries differ on infinities and NaNs, so a result that is not finite fails a check. Branch
// cuts follow the sign of zero, as in C.
Value finite_or_fail(Value z);
Value complex_exp(Value z);
Value complex_log(Value z);
Value complex_sqrt(Value z);
Value complex_power(Value z, Value exponent);
Value complex_sin(Value z);
Value complex_cos(Value z);
Value complex_tan(Value z);
Value complex_sinh(Value z);
Value complex_cosh(Value z);
Value complex_tanh(Value z);

}  // namespace dy2st::frameworks::formulas
