// Rewrites that let a program's loops use whole vectors.
#pragma once

#include "kernels/fusion/program.h"
#include "kernels/loop/ir.h"

namespace dy2st::kernels::cpu {

void adapt_to_vectors(fusion::Program& program, const loop::Machine& machine);

}  // namespace dy2st::kernels::cpu
