// Functions of integers of any dtype. Operands have one dtype, and broadcast. Results wrap around.
#pragma once

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

// A count that is negative, or no less than the width, shifts every bit out.
Value shift_left(Value x, Value count);
Value shift_right(Value x, Value count);

// A negative exponent fails a check, and so does one of 64 or more unless x is -1, 0 or 1.
Value integer_power(Value x, Value exponent);

// An operand of size 2^52 or more fails a check, as does the least of a signed dtype.
Value gcd(Value x, Value y);
Value lcm(Value x, Value y);

}  // namespace dy2st::frameworks::formulas
