// Writes a script as one function of the loop IR.
#pragma once

#include "kernels/cpu/driver/driver.h"
#include "kernels/flow/script.h"

namespace dy2st::kernels::cpu {

void write_driver(Driver& driver, const flow::Script& script, Isa isa);

}  // namespace dy2st::kernels::cpu
