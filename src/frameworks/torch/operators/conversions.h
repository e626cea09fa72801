// Copying a tensor to another dtype, device or format.
#pragma once

#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

// The strides of a tensor made like the input, in `memory_format` if the call has one.
Shape strides_like_input(const Args& args);

// Tensor.to: the input itself where nothing would change.
Operand convert_input(const Args& args, DType dtype);

}  // namespace dy2st::frameworks::torch
