// What the operators that read and write by index or by mask share.
#pragma once

#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

// The argument `value`, a number or a tensor of rank 0, to fill `target` with.
Value fill_value(const Args& args, const Tensor& target);

// The tensor `name`, whose dtype has to be one that eager indexes by.
Value given_indices(const Args& args, Args::Name name);
// The same as Int64, checked to lie in [0, size).
Value indices_in(const Args& args, Args::Name name, Size size);

// One more than the largest of some Int64 values. None may be negative, and there has to be one.
Size count_of_classes(Value x);

// A scatter into memory that is not contiguous passes over all of it. This refuses one that changes
// little of a large tensor.
void forbid_sparse_scatter(const Layout& target, Size written_elements);

// A value of rank 0 as a vector, which is how eager indexes it. Any other as it is.
inline Value with_an_axis(Value x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

// The `index` of a gather or a scatter along an axis of x, which has one. Its range is unchecked.
Value index_along(const Args& args, Value x, size_t axis);

}  // namespace dy2st::frameworks::torch
