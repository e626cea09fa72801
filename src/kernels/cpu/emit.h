// Writes a scheduled kernel in the loop IR.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/schedule.h"
#include "kernels/loop/ir.h"

namespace dy2st::kernels::cpu {

// Runs consecutive tasks. `tasks` has the trip of each task loop but the last, then the first trip
// of the last and the one after its final trip. An epilogue is an Epilogue::function instead.
using KernelFunction = void(void* const* slots, const int64_t* tasks, std::byte* scratch);

struct Emitted {
  loop::Function function;
  size_t scratch_bytes;
};

Emitted emit(const fusion::Kernel& kernel, const Schedule& schedule, const loop::Machine& machine);

}  // namespace dy2st::kernels::cpu
