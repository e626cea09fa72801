#include "kernels/cpu/driver/thread_trial.h"

#include <algorithm>

namespace dy2st::kernels::cpu {
namespace {

// In each part, the first few blocks move the data and wake the helpers. The others are whole trips
// of most loops.
constexpr int kUntimedBlocks = 4, kTimedBlocks = 12;
constexpr int64_t kLongestWait = 16384;
constexpr double kClearWin = 0.9;  // Only one thread needs it, so that noise favours the team.

}  // namespace

void ThreadTrial::count(double cycles, team::Ticks time) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  if (part_ < 0) {
    const int64_t wait = findings_.wait.load(kRelaxed);
    if (wait > 0) return findings_.wait.store(wait - 1, kRelaxed);
    // Set now, since the run may end before the trial does.
    findings_.wait = findings_.next_wait.load();
    findings_.next_wait = std::min(4 * findings_.wait, kLongestWait);
    part_ = 0;
  }
  if (++blocks_ <= kUntimedBlocks) {
    start_ = time;
    cycles_ = 0;
    return;
  }
  cycles_ += cycles;
  if (blocks_ < kUntimedBlocks + kTimedBlocks) return;
  paces_[part_] = static_cast<double>(time - start_) / cycles_;
  blocks_ = 0;
  if (++part_ < kParts) return;
  part_ = -1;
  const double margin = findings_.prefers_one ? 1 : kClearWin;
  if (paces_[1] >= margin * std::min(paces_[0], paces_[2])) return;
  findings_.prefers_one = !findings_.prefers_one;
  findings_.wait = findings_.next_wait = kShortestWait;
}

}  // namespace dy2st::kernels::cpu
