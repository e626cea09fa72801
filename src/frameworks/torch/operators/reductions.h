// What operators that work along axes share.
#pragma once

#include <vector>

#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {

// Sorted. No `dim`, or an empty one, means every axis.
Axes reduced_axes(const Args& args);

// These drop the reduced axes unless `keepdim` is set.
Shape reduced_shape(const Args& args, const Shape& shape, const Axes& axes);
Operand reduction_result(const Args& args, Value value, const Axes& axes);
Recorder reduction(Value (*formula)(const Args&, const Axes&));

// The input in the requested dtype. Without one, integers widen, as in a sum.
Value accumulated_input(const Args& args);
// The same where it has to be floating point.
Value float_input(const Args& args);

// One of torch.return_types.
Operand named_tuple(const Args& args, const char* type, std::vector<Operand> items);

}  // namespace dy2st::frameworks::torch
