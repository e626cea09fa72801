// The host's side of a driver's run.
#pragma once

#include "kernels/cuda/driver/driver.h"
#include "kernels/plan.h"

namespace dy2st::kernels::cuda {

bool run_driver(const Driver& driver, const Run& run);  // As Plan::run.

}  // namespace dy2st::kernels::cuda
