// Arithmetic that fails the run wherever NumPy would report a floating-point error, so that CPython
// runs it again and the warning or the exception is NumPy's own.
#pragma once

#include <initializer_list>
#include <optional>

#include "frameworks/numpy/recording.h"

namespace dy2st::frameworks::numpy {

// Both are for Float32 and Float64. Adding less than the second to any number meets no error.
double largest_finite(DType dtype);
double negligible_term(DType dtype);

// Fails the run unless every element is true, and refuses where it surely would.
void demand(Value condition, const char* exception);
void demand_finite(Value x);  // Of any dtype.
// Underflow is not looked for, so an operation that may underflow is NumPy's if that is reported.
void cover_underflow(Recording& recording);

// One pointwise primitive, of any dtype but Float16. Of complex numbers it takes Add, Sub and Mul.
Value watched(Recording& recording, graph::Op op, Value x);
Value watched(Recording& recording, graph::Op op, Value x, Value y);

// Both take the Float32 or Float64 result of a function. It has met an error where it is NaN and no
// operand is, or infinite and all are finite. The latter is a division by zero at a pole, and else
// an overflow. For the first, the primitive that gave the result must then have raised a flag. The
// second takes any formula, and costs more.
Value watched_result(Recording& recording, Value result, std::initializer_list<Value> operands,
                     std::optional<Value> is_pole = {});
Value checked_result(Recording& recording, Value result, std::initializer_list<Value> operands,
                     std::optional<Value> is_pole = {});

// The sum over sorted axes, which stay.
Value watched_sum(Recording& recording, Value x, const Axes& axes);
// For the result of one primitive that adds or multiplies many numbers. Which of them it meets
// first is not NumPy's choice, so the run may fail wherever the result is not finite.
Value watched_total(Recording& recording, Value result);

// As `astype`. Refuses to drop an imaginary part, of which NumPy warns.
Value checked_cast(Recording& recording, Value x, DType dtype);

}  // namespace dy2st::frameworks::numpy
