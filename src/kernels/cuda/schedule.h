// Chooses how a kernel's points are shared among blocks and threads.
#pragma once

#include "kernels/fusion/nest.h"

namespace dy2st::kernels::cuda {

constexpr int kWarp = 32;
constexpr int kDriverThreads = 512;  // Of the one block that runs a driver.

// A *row* is a point of the root's only pass, or else the whole kernel. A group of adjacent threads
// takes a row, and shares out the points of each of its passes. Deeper passes are plain loops.
// Nest::lanes is 4 where a thread takes that many adjacent points at a time.
struct Schedule {
  const fusion::Nest& row() const { return has_rows ? root.passes[0] : root; }

  fusion::Nest root;
  bool has_rows = false;
  bool spreads_last_pass = false;  // Of the one row, over all blocks. Each repeats the others.
  int group = 1, threads = 1;      // Both are powers of two.
  graph::Size blocks = 1;          // That give each thread one trip. Any number above 0 will do.
};

Schedule schedule(const fusion::Kernel& kernel, bool is_in_driver);

// The points of the nest's axes, counting those that a thread takes together as one.
graph::Size trips_of(const fusion::Kernel& kernel, const fusion::Nest& nest);

graph::Size work_of(const fusion::Kernel& kernel);  // In instructions, over all threads.

}  // namespace dy2st::kernels::cuda
