// Sorting and searching. Some of the results have a size that depends on values.
#pragma once

#include <vector>

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

// The row-major positions of the elements that are not zero.
Value nonzero_positions(Value x);
// The same, as one vector of coordinates for each axis.
std::vector<Value> nonzero_coordinates(Value x);
// The same for any row-major positions in a shape.
std::vector<Value> coordinates_of(Value positions, std::span<const Size> shape);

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

}  // namespace dy2st::frameworks::formulas
