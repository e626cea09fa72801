// Chooses, by a cost model, which axes of a kernel are vectors and which are shared among threads.
#pragma once

#include <vector>

#include "kernels/fusion/nest.h"
#include "kernels/loop/ir.h"

namespace dy2st::kernels::cpu {

using fusion::Nest;

// A kernel of fewer cycles than this is not worth giving to one more thread.
constexpr double kCyclesPerThread = 4000;

// Up to this stride, elements are moved as whole vectors and shuffled, not gathered or scattered.
constexpr int64_t kShuffledStride = 8;

constexpr int kMostLanes = 64;

struct Schedule {
  // A load that is read many times with a stride, and had better be copied first with `axis` last.
  struct Repack {
    int term, axis;
  };

  Nest root;
  int width = 1;  // The lanes of one register.

  double cycles = 0;  // A rough estimate, at typical sizes,
  graph::Size work;   // and the same at those of a run.

  // A task is one trip of the outermost loops of the root's last pass, which have these trip
  // counts. None if the kernel runs on one thread.
  graph::Shape task_trips;
  graph::Shape task_counts;  // Their product, if there are any.

  std::vector<Repack> repacks;
};

Schedule schedule(const fusion::Kernel& kernel, const loop::Machine& machine);

// A stride along the vector that shuffles can serve, or else 0.
inline int64_t shuffled_stride(graph::Size step) {
  return step.is_constant() && step.pin() > 1 && step.pin() <= kShuffledStride ? step.pin() : 0;
}

// Whether a loop's last vector had better start early, and do some elements again, than be masked.
bool overlaps_last_vector(const fusion::Kernel& kernel, const Nest& nest,
                          const loop::Machine& machine);

// Whether an access in a pass, under a vector along `axis`, moves through square tiles that are
// transposed in registers. That suits one which is adjacent along the pass's own last axis instead.
bool is_tiled(const fusion::Kernel& kernel, const Nest& pass, const fusion::Term& term, int axis);
bool is_tiled(const fusion::Kernel& kernel, const Nest& pass, const fusion::Store& store, int axis);

// The nest's stores. Those that together fill adjacent elements as `axis` moves are one group.
std::vector<std::vector<int>> group_stores(const fusion::Kernel& kernel, const Nest& nest,
                                           int axis);

}  // namespace dy2st::kernels::cpu
