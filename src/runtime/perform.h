// Performs the one instruction at a break through the C API.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "bytecode/code.h"
#include "frame_hook/ref.h"

namespace dy2st::runtime {

// How many values the instruction takes off the end of `stack`. Nothing if only CPython can run
// it, which includes the cases where the error's wording is the interpreter's own.
std::optional<size_t> operand_count(const bytecode::Instruction& instruction,
                                    std::span<const Ref> stack);

struct Performed {
  std::vector<Ref> pushed;
  bool jumps = false;
};

// Leaves a Python error set if the instruction raised.
Performed perform(const bytecode::Instruction& instruction, std::span<const Ref> operands);

}  // namespace dy2st::runtime
