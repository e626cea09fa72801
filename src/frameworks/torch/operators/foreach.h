// What the calls on lists of tensors share.
#pragma once

#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

// One that works in place gives its first list back, or in older versions None.
Operand result_in_place(const Library& library);

}  // namespace dy2st::frameworks::torch
