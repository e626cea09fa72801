// Recognises the loops that count.
#pragma once

#include <optional>

#include "kernels/flow/outline.h"

namespace dy2st::kernels::flow {

// A loop that adds a constant to a Carry, and repeats while the sum is below an invariant.
struct Count {
  NodeId counter;
  NodeId bind;  // Of the counter.
  int64_t step;
  NodeId limit;  // It is from outside the loop, or is a SizeValue of symbols that are.
};

std::optional<Count> count_of(const Outline& outline, int loop);

}  // namespace dy2st::kernels::flow
