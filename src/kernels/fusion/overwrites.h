// Makes it safe for values to be written over others.
#pragma once

#include <map>
#include <set>

#include "kernels/fusion/program.h"

namespace dy2st::kernels::fusion {

// Saves what is still to be read of a value before it is overwritten, and what a failed check
// would have to restore. Afterwards the steps name only buffers that own their memory.
void resolve_overwrites(Program& program);

// Has results written over parameters where that takes no copy, among the arguments given. Returns
// the parameter of each such result, both as arguments.
std::map<int, int> reuse_parameters(Program& program, const std::set<int>& arguments);

}  // namespace dy2st::kernels::fusion
