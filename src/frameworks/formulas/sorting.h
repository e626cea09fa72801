// Sorting, searching and scattering. Some of the results have a size that depends on values.
#pragma once

#include <vector>

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

// The row-major positions of the elements that are not zero.
Value nonzero_positions(Value x);
// The same, as one vector of coordinates for each axis.
std::vector<Value> nonzero_coordinates(Value x);

// Each is a Bool scalar about the rows of the last axis. NaNs count as equal to each other.
Value has_no_ties(Value sorted);
// Whether `chosen`, the first elements in sorted order, are the same whichever way ties go.
Value has_settled_zeros(Value x, Value chosen);

// The runs of equal neighbours in a vector.
struct Runs {
  Value values, lengths;
  Value numbers;  // For each element, that of its run.
};
Runs runs_of(Value x);

// Each position in a vector, as many times as it says. A negative count fails a check.
Value repeated_positions(Value counts);

// Whether each element of x is among the candidates.
Value is_among(Value x, Value candidates);

// x with x[i, index[i, j]] = source[i, j] for axis 1, where the last write to a place wins. The
// index has the source's shape, which but for that axis is no larger than x's.
Value scatter_along(Value x, size_t axis, Value index, Value source);
// The same with x[i, index[j]] = source[i, j], for a vector of indices.
Value scatter_slices(Value x, size_t axis, Value index, Value source);

}  // namespace dy2st::frameworks::formulas
