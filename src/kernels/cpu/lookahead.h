// What a ragged pass fetches before it needs it. The processor cannot: its loops are short, their
// ends are mispredicted, and their addresses come from memory.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/fusion/nest.h"

namespace dy2st::kernels::cpu {

struct Lookahead {
  int load;                      // A term, whose first operand is a scalar at each trip.
  int64_t trips;                 // How far ahead.
  fusion::AxisSet inner_axes;    // Those of the load that only deeper passes loop over.
  std::vector<int64_t> offsets;  // From its first element, to one in each line that it reads.
};

std::vector<Lookahead> lookaheads(const fusion::Kernel& kernel, const fusion::Nest& pass,
                                  int vector_axis, int lanes);

}  // namespace dy2st::kernels::cpu
