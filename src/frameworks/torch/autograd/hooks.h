// Guards on whatever could watch autograd at work.
#pragma once

#include "frameworks/torch/recording.h"

namespace dy2st::frameworks::torch {

// Refuses while there are hooks on saved tensors, or anomaly detection is on. Both see each
// operator, and a checkpoint needs the same ones when it runs again.
void forbid_watchers(Recording& recording);

// Refuses a leaf whose gradients eager casts to another dtype.
void forbid_own_grad_dtype(Recording& recording, const Tensor& leaf);

// These take an imported tensor that requires grad.
bool pin_is_leaf(Recording& recording, const Tensor& tensor);
// Whether it is a leaf, with no hook on it or on its accumulator, where DistributedDataParallel's
// are.
bool pin_is_unhooked_leaf(Recording& recording, const Tensor& tensor);

}  // namespace dy2st::frameworks::torch
