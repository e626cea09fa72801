// Spares the end of a run its copies, as when an optimizer's update follows a library call.
#pragma once

#include <vector>

#include "kernels/flow/script.h"

namespace dy2st::kernels::flow {

struct Replacement {
  int result, argument;  // Of a block. The argument is an input that the result is to overwrite.
};

// The results that a Launch may write straight over their inputs. There are none unless it is the
// last, and nothing can fail after it. All transfers up to its own must be known.
std::vector<Replacement> final_replacements(const Script& script, int launch);

}  // namespace dy2st::kernels::flow
