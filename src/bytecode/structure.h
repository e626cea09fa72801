// The loops of a code object, and an order in which paths through it meet as soon as they can.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "bytecode/code.h"

namespace dy2st::bytecode {

// Every edge but a loop's back edge leads to a higher rank. A loop's ranks are consecutive.
using Rank = uint32_t;

struct Loop {
  size_t head;  // The instruction that its back edges lead to.
  Rank first;
  Rank latch;  // Of a path that has taken a back edge. It is above all the others in the loop.
  bool yields;

  // The locals that it assigns. The function never reads the value that a dead one has at the head.
  struct Variable {
    size_t slot;
    bool is_dead;
  };
  std::vector<Variable> variables;
};

class Structure {
 public:
  static const Structure& of(PyCodeObject* code);
  explicit Structure(PyCodeObject* code);

  Rank rank(size_t instruction) const { return ranks_[instruction]; }
  bool contains(const Loop& loop, size_t instruction) const {
    return rank(instruction) >= loop.first && rank(instruction) < loop.latch;
  }
  const Loop* closed_by(size_t from, size_t to) const;  // Null unless it is a back edge.

 private:
  std::vector<Rank> ranks_;
  std::vector<Loop> loops_;
};

}  // namespace dy2st::bytecode
