// Finds by trial whether a plan's short blocks are quicker on one thread.
//
// No estimate can tell, since it turns on how much of their data has to pass between the caches of
// cores, and on how far apart those are. Some of that is paid only by the code between the blocks.
#pragma once

#include <atomic>
#include <cstdint>

#include "kernels/cpu/team.h"

namespace dy2st::kernels::cpu {

// For one run. It times some blocks the usual way, some the other way, and some the usual way
// again.
class ThreadTrial {
 public:
  // What the runs of a plan have found. Those that overlap may undo each other's findings.
  struct Findings {
    std::atomic<bool> prefers_one = false;
    std::atomic<int64_t> wait = 0, next_wait = kShortestWait;  // For a trial, in blocks.
  };

  explicit ThreadTrial(Findings& findings) : findings_(findings) {}

  bool wants_one_thread() const { return findings_.prefers_one != (part_ == 1); }

  // Follows each short block that could have had threads.
  void count(double cycles, team::Ticks time);

 private:
  static constexpr int64_t kShortestWait = 256;
  static constexpr int kParts = 3;

  Findings& findings_;
  int part_ = -1, blocks_ = 0;
  team::Ticks start_ = 0;
  double cycles_ = 0;
  double paces_[kParts] = {};  // Ticks for an estimated cycle.
};

}  // namespace dy2st::kernels::cpu
