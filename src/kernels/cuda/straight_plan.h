// The GPU plan of a graph with no control nodes.
#pragma once

#include "kernels/cuda/device.h"
#include "kernels/cuda/plan.h"

namespace dy2st::kernels::cuda {

std::unique_ptr<Plan> make_straight_plan(const graph::Graph& graph, const Residence& residence,
                                         Gpu& gpu, Isa host_isa);

}  // namespace dy2st::kernels::cuda
