// The sign, exponent and neighbours of a float. All are exact, with the special values of C.
#pragma once

#include <utility>

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

// These take floats of any width.
Value sign_bit(Value x);
Value copy_sign(Value x, Value sign);
Value next_after(Value x, Value towards);

// These take Float32 and Float64. The exponent is of any signed integer dtype, and given as Int32.
Value ldexp(Value x, Value exponent);
// Shorter, for an x near 1 and an Int32 exponent that is within twice the range of the dtype's.
Value ldexp_of_fraction(Value x, Value exponent);
std::pair<Value, Value> frexp(Value x);

}  // namespace dy2st::frameworks::formulas
