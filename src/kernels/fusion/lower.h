// Turns a finished draft into kernels.
#pragma once

#include <span>
#include <vector>

#include "kernels/fusion/draft.h"
#include "kernels/fusion/kernel.h"

namespace dy2st::kernels::fusion {

// `homes` has the buffer of each stored node. There are several kernels if the draft's stores
// have no good outer loop in common.
std::vector<Kernel> lower(const Draft& draft, const Survey& survey,
                          std::span<const BufferId> homes);

}  // namespace dy2st::kernels::fusion
