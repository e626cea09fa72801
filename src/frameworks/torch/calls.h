// Has the plan call torch itself: see objects/calls.h.
#pragma once

#include "frameworks/objects/calls.h"
#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

inline Expected expected(const Args& args, DType dtype, const Shape& shape, const Shape& strides) {
  return {&args.recording.library, dtype, shape, strides, args.recording.is_on_gpu};
}
inline Expected expected(const Args& args, DType dtype, const Shape& shape) {
  return expected(args, dtype, shape, contiguous_strides(shape));
}

// The operands may be anything that the trace holds: to pass a graph value, allocate a tensor for
// it.
std::vector<Value> call_torch(Recording& recording, CallRequest request);
// The request for the very call that the row was given.
CallRequest as_given(const Args& args, std::vector<Expected> results);
// Makes it, and gives a new tensor, or a tuple of them, which may be of a type in
// torch.return_types.
Operand call_for_tensors(const Args& args, CallRequest request, const char* tuple_type = nullptr);

}  // namespace dy2st::frameworks::torch
