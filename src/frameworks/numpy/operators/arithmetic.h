// The loops of the ufuncs that stand behind Python's arithmetic operators.
#pragma once

#include "frameworks/numpy/operators/ufunc_loops.h"

namespace dy2st::frameworks::numpy::loops {

Value add(const Elements& e);
Value subtract(const Elements& e);
Value multiply(const Elements& e);
Value negative(const Elements& e);
Value absolute(const Elements& e);
Value square(const Elements& e);
Value divide(const Elements& e);
Value reciprocal(const Elements& e);
Value floor_divide(const Elements& e);
Value remainder(const Elements& e);
Value fmod(const Elements& e);
Value power(const Elements& e);

// For a formula of complex numbers. Each has its own way with infinities and NaNs, so the run fails
// where the result or an operand is not finite.
Value among_finite(const Elements& e, Value result);

}  // namespace dy2st::frameworks::numpy::loops
