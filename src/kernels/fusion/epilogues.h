// Moves each product into the pointwise kernel that alone reads it, so that it is never stored.
#pragma once

#include "kernels/fusion/program.h"

namespace dy2st::kernels::fusion {

void attach_epilogues(Program& program);

}  // namespace dy2st::kernels::fusion
