// Loops over small elements that need no widening: arithmetic on bytes, and copies of anything.
// A register then holds up to four times as many.
#pragma once

#include <functional>

#include "kernels/cpu/cursor.h"
#include "kernels/fusion/nest.h"

namespace dy2st::kernels::cpu {

using fusion::Nest;

// The size of every element that the nest moves along `axis`, or 0 if it cannot be packed.
int packed_size(const fusion::Kernel& kernel, const Nest& nest, int axis);

// One register's worth of such a nest. `scalar_of` gives the terms that do not move along the axis.
void write_packed_body(const fusion::Kernel& kernel, const Nest& nest, Cursor& at,
                       const std::function<loop::Value(int)>& scalar_of);

}  // namespace dy2st::kernels::cpu
