// A kernel as a tree of loops.
#pragma once

#include <optional>
#include <vector>

#include "kernels/fusion/kernel.h"

namespace dy2st::kernels::cpu {

// Loops directly within each other, and their body. The body runs its passes, then adds to its
// reductions, then stores. The root of a tree has no loops.
struct Nest {
  struct Prefetch {
    int slot;
    graph::DType dtype;
    fusion::Affine address;
  };

  bool only_stores() const {
    return passes.empty() && reductions.empty() && kept.empty() && recalled.empty();
  }

  std::vector<int> axes;   // Outermost first.
  int lanes = 1;           // If more, the last axis is a vector here and in all the passes.
  bool is_packed = false;  // Its whole vectors are as packed.h has them.

  std::vector<Nest> passes;
  std::vector<int> reductions;  // Terms, which are known once the loops end.
  std::vector<int> stores;
  std::vector<Prefetch> prefetches;

  // These are all terms.
  std::vector<int> invariants;  // Computed before the loops.
  std::vector<int> computed;    // In the body, last first.
  std::vector<int> kept;        // Written to scratch for a later pass over the same axes,
  std::vector<int> recalled;    // which reads them back.
};

// A reduction to the first position along an axis at which a condition holds, as in argmax. It is
// the least of where(condition, position, otherwise), and these three are terms.
struct Search {
  int condition, position, otherwise;
};

// If that is all that the nest does. Each float op that it may then skip is also done by another
// pass, so that no float flag is lost.
std::optional<Search> as_search(const fusion::Kernel& kernel, const Nest& nest);

// Puts each term in the outermost loop that it can be in. No nest has lanes yet.
Nest build_nests(const fusion::Kernel& kernel);

}  // namespace dy2st::kernels::cpu
