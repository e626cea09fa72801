// Reductions and what is built on them. The axes are sorted, and stay with size 1.
#pragma once

#include <optional>

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

Size count_along(Value x, const Axes& axes);

// Any Reduce op, over any number of axes. Amin and Amax take Bool as well.
Value reduced(graph::Op op, Value x, const Axes& axes);
inline Value sum(Value x, const Axes& axes) { return reduced(graph::Op::Sum, x, axes); }
Value mean(Value x, const Axes& axes);
Value all(Value x, const Axes& axes);
Value any(Value x, const Axes& axes);
Value count_nonzero(Value x, const Axes& axes);

// Any of those over every axis, as a scalar.
Value overall(Value (*formula)(Value, const Axes&), Value x);

// The row-major position among `axes` of the first Amin or Amax, or of the first NaN.
Value position_of(graph::Op extreme, Value x, const Axes& axes);

// `chosen` is one of the elements along the axes. All that equal it share its gradient evenly.
Value shared_among_ties(Value chosen, Value x, const Axes& axes);

// In Float64, where the squares of Float32 values neither overflow nor lose the mean.
Value variance(Value x, const Axes& axes, double correction);
Value standard_deviation(Value x, const Axes& axes, double correction);
Value norm(Value x, const Axes& axes, double order);
Value log_sum_exp(Value x, const Axes& axes);
// A row of nothing but minus infinity gives NaN, unless it is to be zeroed.
Value softmax(Value x, const Axes& axes, bool zeroes_hidden_rows = false);
Value log_softmax(Value x, const Axes& axes);

// To mean 0 and variance 1, and then times a weight and plus a bias, which broadcast to x.
Value standardize(Value x, const Axes& axes, double epsilon, std::optional<Value> weight,
                  std::optional<Value> bias);
Value divide_by_rms(Value x, const Axes& axes, double epsilon);

}  // namespace dy2st::frameworks::formulas
