// Evenly spaced numbers, with NumPy's very bits.
#pragma once

#include "frameworks/numpy/args.h"

namespace dy2st::frameworks::numpy {

// A number that NumPy would take as a float64, as such.
Value real_number(const Args& args, const Operand& given);

struct Spaced {
  Value samples, step;
};
Spaced evenly_spaced(Value start, Value stop, Size count, bool has_end);  // For Float64 scalars.

}  // namespace dy2st::frameworks::numpy
