// Decides which nodes are stored, and which kernel computes what.
#pragma once

#include "kernels/fusion/prepare.h"
#include "kernels/fusion/program.h"

namespace dy2st::kernels::fusion {

// The steps may still read values that earlier steps have overwritten: see overwrites.h.
Program partition(const Prepared& prepared);

}  // namespace dy2st::kernels::fusion
