// Elementary functions of Float32 and Float64 values. Special values are as in C's <math.h>, and so
// is the raising of a flag for overflow, division by zero or an invalid operation.
// docs/numerics.md has each function's measured error.
#pragma once

#include "kernels/loop/builder.h"

namespace dy2st::kernels::loop {

Value exp(Value x);
Value expm1(Value x);
Value log(Value x);
Value log2(Value x);
Value log10(Value x);
Value log1p(Value x);
Value tanh(Value x);
Value erf(Value x);
Value erfc(Value x);
Value sin(Value x);
Value cos(Value x);
Value atan2(Value y, Value x);
Value pow(Value x, Value y);
Value fmod(Value x, Value y);

}  // namespace dy2st::kernels::loop
