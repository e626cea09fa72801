// Has the plan call NumPy itself: see objects/calls.h.
#pragma once

#include "frameworks/numpy/args.h"
#include "frameworks/objects/calls.h"

namespace dy2st::frameworks::numpy {

// An array in C order, or for rank 0 a scalar.
Expected expected(const Recording& recording, DType dtype, const Shape& shape);

// A floating-point error that NumPy would report fails the run. The operands may be anything that
// the trace holds: to pass a graph value, allocate an array for it.
std::vector<Value> call_numpy(Recording& recording, CallRequest request);

// Makes the very call that the row was given, and gives a new object, or a tuple of them.
Operand call_as_given(const Args& args, std::vector<Expected> results, CallHooks hooks = {});

}  // namespace dy2st::frameworks::numpy
