// How a segment's end is made real: the objects to build and the noted writes to make, in order.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "frame_hook/ref.h"
#include "guards/source.h"

namespace dy2st::bytecode {

// Builds one object or makes one write. Throws PythonError.
using Action = Ref (*)(std::span<PyObject* const> operands, size_t number);

// It works on an array of `size` references, each named by its position.
struct Recipe {
  using Position = uint32_t;
  static constexpr Position kNull = 0;  // Never set.

  struct Step {
    Action action;
    size_t number;
    std::vector<Position> operands;
    Position result;
    // For an operand from a branch that did not run, any other step is skipped.
    bool takes_nulls = false;
  };

  size_t size = 1;
  std::vector<std::pair<Position, guards::Source>> captures;
  std::vector<std::pair<Position, Ref>> constants;
  std::vector<std::pair<Position, size_t>> sizes;  // Each with its place among the guards' words.
  std::vector<Position> outputs;                   // The program's results.
  std::vector<Step> steps;
  std::vector<Position> results;  // The returned value, or the slots of the frames.
};

}  // namespace dy2st::bytecode
