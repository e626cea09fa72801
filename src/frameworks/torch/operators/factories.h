// What the operators that make tensors from numbers share.
#pragma once

#include <string>

#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

// Checks the options that all factories share. Gives the dtype asked for, or else the input's, or
// else that of a tensor made from a number of kind `inferred`.
DType chosen_dtype(const Args& args, DType inferred);

// A result that autograd does not connect to the input, whatever that requires.
Operand unconnected(const Args& args, Value value, const Shape& strides);
Operand unconnected(const Args& args, Value value);

// The ends of signatures.
constexpr const char* kBasicOptions =
    ", *, dtype dtype=None, Any device=None, bool requires_grad=False";
inline std::string factory_options() {
  return std::string(kBasicOptions) + ", Any layout=None, bool pin_memory=False";
}

}  // namespace dy2st::frameworks::torch
