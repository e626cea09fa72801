// Parallel regions, and the account of whether they are worth their waits.
//
// Threads spin while they wait for each other. If one of them has no core, because another process
// or a library's own threads have it, each wait lasts a slice of the scheduler, which is
// milliseconds. A loop of short kernels then takes a thousand times longer than on one thread.
#pragma once

#include <cstdint>

namespace dy2st::kernels::cpu::team {

// Of the processor's clock, so about a cycle.
using Ticks = int64_t;
constexpr Ticks kMillisecond = 3'000'000;

inline Ticks now() { return static_cast<Ticks>(__builtin_ia32_rdtsc()); }

// The time that helpers have saved a calling thread, less what it has waited for them. Once that
// is overdrawn they rest, for longer each time, and only very long stages still go to them.
class Ledger {
 public:
  explicit constexpr Ledger(Ticks overdraft = kMillisecond) noexcept : overdraft_(overdraft) {}

  void enter(Ticks gain, int threads, Ticks time);
  bool may_be_resting() const { return rest_ != 0; }
  bool favours_threads(double cycles, Ticks time);  // For a stage of this much work.

 private:
  static constexpr int kLeastFactor = 4, kMostFactor = 64;

  Ticks overdraft_, balance_ = 0;
  Ticks stall_ = 0;  // The loss that began the rest.
  Ticks rest_start_ = 0, rest_ = 0;
  int factor_ = kLeastFactor;  // Of the next rest to its loss.
};

Ledger& ledger() noexcept;  // The calling thread's, as its helpers are.

// Calls `action(context, index, count)` on each thread, which may be fewer than were asked for. It
// is always the whole team: libgomp ends the threads that a smaller one leaves out.
void run(int threads, void (*action)(const void*, int, int), const void* context);

template <typename Action>
void run(int threads, const Action& action) {
  const auto call = [](const void* context, int index, int count) {
    (*static_cast<const Action*>(context))(index, count);
  };
  run(threads, call, &action);
}

// For all the threads of a region.
void barrier();

}  // namespace dy2st::kernels::cpu::team
