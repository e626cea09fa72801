// Moves each product into the pointwise kernel that alone reads it, so that it is never stored.
#pragma once

#include <span>

#include "kernels/fusion/program.h"

namespace dy2st::kernels::fusion {

// Whether a product should have one, given the shapes of its first operand and of its result.
bool takes_epilogue(Op op, std::span<const Size> first, std::span<const Size> result, DType dtype);

void attach_epilogues(Program& program);

}  // namespace dy2st::kernels::fusion
