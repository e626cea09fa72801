// Lets a run be undone after its last step.
#pragma once

#include "kernels/fusion/program.h"

namespace dy2st::kernels::fusion {

// Has a finished program save all that it replaces in its parameters, and adds a last checkpoint
// that always fails, and so puts it back. Returns false, and adds nothing, if it replaces nothing.
bool add_final_undo(Program& program);

}  // namespace dy2st::kernels::fusion
