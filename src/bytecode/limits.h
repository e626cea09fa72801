// The recorder's budgets. docs/guide.md states them for users.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>

namespace dy2st::bytecode {

constexpr uint32_t kMaxSteps = 1'000'000;     // Instructions and iterator items in one segment.
constexpr uint32_t kMaxTensorCalls = 20'000;  // In one segment.
constexpr size_t kMaxWordsMade = 8'000'000;
constexpr int kMaxRecursion = 400;  // Of the recorder. A method call takes two levels.
constexpr int kMaxPasses = 8;       // Over one segment, in search of a step at which it can end.
constexpr size_t kMaxSideExits =
    64;  // Places in one segment's branches and loops. Each takes a pass.
constexpr uint32_t kMaxRepeatedCalls = 64;  // Of tensor calls, for one alternative of a value.
constexpr size_t kMaxAlternatives = 16;     // Of one choice.
constexpr size_t kMaxLateRecursion = 6;     // Calls of one function, each in a branch of the last.
constexpr size_t kMaxBranchDepth = 80;      // In one frame. Past that, branches follow each other.
constexpr uint32_t kMaxUndoneSteps = 10'000;     // In the inner loops of one that is rolled.
constexpr uint32_t kMaxStepsInScopes = 150'000;  // In all the passes and trials of one segment.
constexpr int kMaxTrials = 8;    // Of a loop's trip, in search of all that it carries.
constexpr int kMaxNesting = 32;  // Of the containers that are compared or passed as a whole.
constexpr size_t kMaxConstantItems = 100'000;  // In all the levels of such a container.
// A container that eager would touch in one place is guarded whole only up to this size.
constexpr Py_ssize_t kMaxGuardedWhole = 1'000;

// Under enable(), a function is left alone if it meets no tensor in this many steps.
constexpr uint32_t kMaxStepsWithoutTensors = 5'000;

}  // namespace dy2st::bytecode
