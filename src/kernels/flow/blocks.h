// Orders the nodes of each region into statements, with as few blocks as their dependencies allow.
#pragma once

#include <vector>

#include "kernels/flow/motion.h"
#include "kernels/flow/script.h"

namespace dy2st::kernels::flow {

// Every transfer is a Copy as yet, and a Launch has none.
void add_statements(Script& script, const std::vector<std::vector<Placed>>& regions);

}  // namespace dy2st::kernels::flow
