// A kernel as a tree of loops.
#pragma once

#include <vector>

#include "kernels/fusion/kernel.h"

namespace dy2st::kernels::fusion {

// Loops directly within each other, and their body. The body runs its passes, then adds to its
// reductions, then stores. The root of a tree has no loops.
struct Nest {
  struct Prefetch {
    int slot;
    DType dtype;
    Affine address;
  };

  bool only_stores() const {
    return passes.empty() && reductions.empty() && kept.empty() && recalled.empty();
  }

  std::vector<int> axes;   // Outermost first.
  int lanes = 1;           // If more, the last axis is a vector here and in all the passes.
  bool is_packed = false;  // Its whole vectors are as packed.h has them.
  int trips = -1;          // If it is ragged, the term that counts the trips of its one loop.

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

// Visits terms from the last to the first, going on to the operands of those that say true.
template <typename Visit>
void walk(const std::vector<Term>& terms, const std::vector<int>& roots, Visit visit) {
  std::vector<bool> reached(terms.size());
  for (const int t : roots) reached[t] = true;
  for (int t = static_cast<int>(terms.size()) - 1; t >= 0; --t) {
    if (!reached[t] || !visit(t)) continue;
    for (const int operand : terms[t].operands) reached[operand] = true;
  }
}

// Puts each term in the outermost loop that it can be in. No nest has lanes yet. Without scratch,
// each pass computes all that it needs, and must take a reduction's terms in the same order.
Nest build_nests(const Kernel& kernel, bool has_scratch = true);

graph::Scalar identity(Op op, DType dtype);  // What a Reduce or a Scan starts from.
// The same, but a ragged sum starts from -0.0, so that adding it to a Scatter's base is exact.
graph::Scalar identity(const Term& reduction);
// Of the running total. torch keeps a sum or a product of floats in double precision.
DType running_dtype(const Term& scan);

bool has_scan(const Kernel& kernel, const Nest& nest);

// Whether threads may divide the root's last pass among them. Each repeats the earlier passes, and
// the first makes the root's own stores.
bool can_share_last_pass(const Kernel& kernel, const Nest& root);

}  // namespace dy2st::kernels::fusion
