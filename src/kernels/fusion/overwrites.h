// Makes it safe for values to be written over others.
#pragma once

#include "kernels/fusion/program.h"

namespace dy2st::kernels::fusion {

// Saves what is still to be read of a value before it is overwritten, and what a failed check
// would have to restore. Afterwards the steps name only buffers that own their memory.
void resolve_overwrites(Program& program);

}  // namespace dy2st::kernels::fusion
