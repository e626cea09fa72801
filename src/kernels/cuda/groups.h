// What threads do together. A group is a power of two of adjacent threads, and all the groups of a
// block make each call at once.
#pragma once

#include "kernels/loop/builder.h"

namespace dy2st::kernels::cuda {

// Gives every thread the total of its group. `op` is Add, Mul, Min or Max.
loop::Value reduce_group(graph::Op op, loop::Value value, int group);

// These two are for a warp at most. `lane` is the thread's place in its group.
loop::Value scan_group(graph::Op op, loop::Value value, loop::Value lane, int group);
loop::Value last_of_group(loop::Value value, int group);

// By one thread, while others may combine into the same element. Only Replace takes narrow dtypes.
void combine_at(const loop::Address& address, loop::Value value, graph::Combine combine);

}  // namespace dy2st::kernels::cuda
