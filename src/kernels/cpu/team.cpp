#include "kernels/cpu/team.h"

#include <omp.h>

#include <algorithm>
#include <atomic>

namespace dy2st::kernels::cpu::team {
namespace {

// A longer wait is no slice of the scheduler, but a pause of the whole process.
constexpr Ticks kLongestStall = 10 * kMillisecond;

// A helper tells of its work only if it is this long, since that moves a cache line. Shorter work
// is taken to be as long as the leader's.
constexpr Ticks kLongWork = kMillisecond / 30;

// A thread's part in a region. The leader is the one that opens it.
struct Member {
  void start_work() {
    const Ticks time = now();
    if (ledger != nullptr) {
      const Ticks told = reported->load(std::memory_order_relaxed) != 0 ? reported->exchange(0) : 0;
      const Ticks saved = std::max(told, (count - 1) * std::min(worked, kLongWork));
      ledger->enter(saved - (time - since), count, time);
    }
    since = time;
  }

  void stop_work() {
    const Ticks time = now();
    worked = time - since;
    since = time;
    if (ledger == nullptr && worked > kLongWork) *reported += worked;
  }

  std::atomic<Ticks>* reported;
  int count;
  Ledger* ledger = nullptr;  // Only the leader has it.
  Ticks since = 0, worked = 0;
};

thread_local Member* this_member = nullptr;
thread_local Ledger this_ledger;

}  // namespace

void Ledger::enter(Ticks gain, int threads, Ticks time) {
  // Savings pay for the odd stall of a quiet machine, but must not hide that it has become busy.
  const Ticks most = kLongestStall * std::max(threads - 1, 1);
  gain = std::max(gain, -kLongestStall);
  balance_ = std::min(balance_ + gain, most);
  if (balance_ == most) factor_ = kLeastFactor;
  if (balance_ >= -overdraft_) return;
  stall_ = -gain;
  rest_start_ = time;
  rest_ = -balance_ * factor_;
  factor_ = std::min(2 * factor_, kMostFactor);
  balance_ = 0;
}

bool Ledger::favours_threads(double cycles, Ticks time) {
  if (time < rest_start_ || time - rest_start_ >= rest_) rest_ = 0;
  // A region may stall both as it opens and as it ends, and two threads save only half the work.
  return rest_ == 0 || cycles >= 4 * static_cast<double>(stall_);
}

Ledger& ledger() noexcept { return this_ledger; }

void run(int threads, void (*action)(const void*, int, int), const void* context) {
  alignas(64) std::atomic<Ticks> reported = 0;
  alignas(64) Member leader{&reported, threads, &this_ledger, now()};
#pragma omp parallel num_threads(threads) firstprivate(action, context)
  {
    const int index = omp_get_thread_num(), count = omp_get_num_threads();
    Member helper{&reported, count};
    Member& member = index == 0 ? leader : helper;
    this_member = &member;
    member.start_work();
    action(context, index, count);
    member.stop_work();
    this_member = nullptr;
  }
  leader.start_work();
}

void barrier() {
  Member* const member = this_member;
  if (member != nullptr) member->stop_work();
#pragma omp barrier
  if (member != nullptr) member->start_work();
}

}  // namespace dy2st::kernels::cpu::team
