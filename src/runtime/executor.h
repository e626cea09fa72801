// Runs a call from segment to segment, performing the instruction at each exit between them.
#pragma once

#include <optional>

#include "frame_hook/hook.h"
#include "runtime/cache.h"

namespace dy2st::runtime {

// Runs a callable and its arguments, which are `slots`. Returns null with an error set if it
// raised.
Ref run_call(Cache& cache, std::span<PyObject* const> slots, PyObject* keywords);

// The same for a frame that is about to start, but with nothing if CPython should run it.
// `is_worthless` is then set if the code showed no tensor work. `frame`, if any, lent the slots.
std::optional<Ref> run_frame(Cache& cache, ResumePoint& entry, std::span<PyObject* const> slots,
                             const frame_hook::StartingFrame* frame, bool& is_worthless);

}  // namespace dy2st::runtime
