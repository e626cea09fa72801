// The CPU plan of a graph with no control nodes: one routine.
#pragma once

#include <memory>

#include "kernels/plan.h"

namespace dy2st::kernels::cpu {

std::unique_ptr<Plan> make_straight_plan(const graph::Graph& graph, Isa isa);

}  // namespace dy2st::kernels::cpu
