// The recorder's budgets. docs/guide.md states them for users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dy2st::bytecode {

constexpr uint32_t kMaxSteps = 1'000'000;     // Instructions and iterator items in one segment.
constexpr uint32_t kMaxTensorCalls = 20'000;  // In one segment.
constexpr int kMaxRecursion = 400;            // Of the recorder. A method call takes two levels.
constexpr int kMaxPasses = 8;    // Over one segment, in search of a step at which it can end.
constexpr int kMaxNesting = 32;  // Of the containers that are compared or passed as a whole.
constexpr size_t kMaxAliasChecks = 4'000'000;  // Objects written, times objects read.

// Under enable(), a function is left alone if it meets no tensor in this many steps.
constexpr uint32_t kMaxStepsWithoutTensors = 5'000;

}  // namespace dy2st::bytecode
