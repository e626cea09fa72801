// Makes a CPU plan of a fused program: generates its code, and lays out its memory and threads.
#pragma once

#include <memory>

#include "kernels/fusion/program.h"
#include "kernels/plan.h"

namespace dy2st::kernels::cpu {

std::unique_ptr<Plan> assemble(fusion::Program program, Isa isa);

}  // namespace dy2st::kernels::cpu
