// The GPU plan of a graph with control nodes.
#pragma once

#include "kernels/cuda/device.h"
#include "kernels/cuda/plan.h"

namespace dy2st::kernels::cuda {

std::unique_ptr<Plan> make_driven_plan(const graph::Graph& graph, const Residence& residence,
                                       Gpu& gpu);

}  // namespace dy2st::kernels::cuda
