// Makes one of a segment's ends real.
#pragma once

#include <span>

#include "bytecode/recorder.h"

namespace dy2st::runtime {

// What a run has to go on: the guards' slots and words, and the program's results.
struct Sources {
  void* const* slots;
  const int64_t* words;
  std::span<Ref> outputs;
};

// Fills `values`, of the recipe's size, and makes the noted writes. Throws PythonError.
void follow(const bytecode::Recipe& recipe, const guards::SizeChecks& sizes, const Sources& sources,
            std::span<Ref> values);

}  // namespace dy2st::runtime
