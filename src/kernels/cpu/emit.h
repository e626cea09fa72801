// Writes a scheduled kernel in the loop IR.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/schedule.h"
#include "kernels/loop/ir.h"

namespace dy2st::kernels::cpu {

// `slots` has a pointer to each of the kernel's buffers, then the value of each of Emitted::sizes.
// `tasks` has the first task to run and the one after the last, if the schedule has any. An
// epilogue is an Epilogue::function instead.
using KernelFunction = void(void* const* slots, const int64_t* tasks, std::byte* scratch);

struct Emitted {
  loop::Function function;
  graph::Size scratch_bytes;
  graph::Shape sizes;
};

Emitted emit(const fusion::Kernel& kernel, const Schedule& schedule, const loop::Machine& machine);

}  // namespace dy2st::kernels::cpu
