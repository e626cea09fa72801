// Gets a fused program's products ready for the libraries, or for kernels of our own.
#pragma once

#include <functional>

#include "kernels/cuda/emit.h"
#include "kernels/fusion/program.h"

namespace dy2st::kernels::cuda {

// Makes each epilogue a step of its own.
void detach_epilogues(fusion::Program& program);

// A library's call then has the operands that libraries.h describes, and no epilogue. If
// `is_steady` is given, it reads and writes only at places that are known at entry, in the buffers
// for which that is true and in temporaries.
void adapt_to_libraries(fusion::Program& program,
                        const std::function<bool(int argument)>& is_steady = nullptr);

// For a Scatter or a MatMul.
Task task_for(const fusion::Program& program, const fusion::ProductCall& call);

}  // namespace dy2st::kernels::cuda
