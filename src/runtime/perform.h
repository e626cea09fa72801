// Performs the one instruction at a break through the C API.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "bytecode/code.h"
#include "frame_hook/ref.h"

namespace dy2st::runtime {

// How many values the instruction takes off the end of `stack`. Nothing if only CPython can run
// it, which includes the cases where the error's wording is the interpreter's own.
std::optional<size_t> operand_count(const bytecode::Instruction& instruction,
                                    std::span<const Ref> stack);

struct Performed {
  std::array<Ref, 2> values;
  size_t count = 0;
  bool jumps = false;

  std::span<Ref> pushed() { return {values.data(), count}; }
};

// Leaves a Python error set if the instruction raised.
Performed perform(const bytecode::Instruction& instruction, std::span<const Ref> operands);

}  // namespace dy2st::runtime
