// Copying a tensor to another dtype, device or format.
#pragma once

#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

// Refuses any device but the CPU. None passes.
void require_cpu(const Args& args, const Operand& device);

// The strides of a tensor made like the input, in `memory_format` if the call has one.
Shape strides_like_input(const Args& args);

// Tensor.to: the input itself where nothing would change.
Operand convert_input(const Args& args, DType dtype);

}  // namespace dy2st::frameworks::torch
