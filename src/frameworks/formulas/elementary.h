// The functions of <math.h> that are no primitives, for Float32 and Float64. They are within a few
// ulp, and have C's special values.
#pragma once

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

Value tan(Value x);
Value asin(Value x);
Value acos(Value x);
Value atan(Value x);
Value sinh(Value x);
Value cosh(Value x);
Value asinh(Value x);
Value acosh(Value x);
Value atanh(Value x);
Value hypot(Value x, Value y);
Value cbrt(Value x);
Value exp2(Value x);  // Exact at the integers.
Value log_add_exp2(Value x, Value y);

}  // namespace dy2st::frameworks::formulas
