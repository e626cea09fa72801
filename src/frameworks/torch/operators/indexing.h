// What subscripts share with the other operators that write by index or by mask.
#pragma once

#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

// The argument `value`, a number or a tensor of rank 0, to fill `target` with.
Value fill_value(const Args& args, const Tensor& target);

// A scatter passes over all of its target. This refuses one that changes little of a large tensor.
void forbid_sparse_scatter(Size target_elements, Size written_elements);

}  // namespace dy2st::frameworks::torch
