// Gives each value of a script its place, and spares the copies that it can.
#pragma once

#include "kernels/flow/script.h"

namespace dy2st::kernels::flow {

void assign_storage(Script& script, fusion::Processor processor);

}  // namespace dy2st::kernels::flow
