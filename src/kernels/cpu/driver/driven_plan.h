// The CPU plan of a graph with control flow: one generated function that runs its script.
#pragma once

#include <memory>

#include "kernels/flow/script.h"
#include "kernels/plan.h"

namespace dy2st::kernels::cpu {

std::unique_ptr<Plan> make_driven_plan(const flow::Script& script, Isa isa);

}  // namespace dy2st::kernels::cpu
