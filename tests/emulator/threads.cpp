// Each thread of a block has a stack of its own. One warp runs as far as it can before the next
// starts, and every other grid runs backwards, so that a missing barrier shows.
#include <sys/mman.h>

#include <array>
#include <cstddef>
#include <vector>

#include "emulator/emulator.h"

#pragma GCC visibility push(default)
#include "emulator/builtins.h"
Index threadIdx, blockIdx, blockDim, gridDim;
#pragma GCC visibility pop

// swapcontext would make two system calls.
extern "C" void switch_stacks(void** old_top, void* new_top);
asm(R"(
  .pushsection .text
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace dy2st::emulator {
namespace {

constexpr unsigned kWarp = 32, kMostThreads = 1024;
constexpr size_t kStackBytes = 1 << 20;
constexpr int kSavedRegisters = 6;

enum class Stop : uint8_t { Shuffle, Barrier, End };

struct Thread {
  void* top;
  Stop stop;
  unsigned shuffles;
  std::array<unsigned long long, 2> offered;  // A lane may offer again before the others have read.
};

std::array<Thread, kMostThreads> all;
void* scheduler_top = nullptr;
const std::function<void()>* kernel = nullptr;

void stop_at(Stop stop) {
  Thread& own = all[threadIdx.x];
  own.stop = stop;
  switch_stacks(&own.top, scheduler_top);
}

void begin_thread() {
  (*kernel)();
  stop_at(Stop::End);
}

void prepare(unsigned thread) {
  static auto* const stacks =
      static_cast<std::byte*>(mmap(nullptr, kMostThreads * kStackBytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  // Staggered, so that they do not share the cache's sets.
  auto** const entry =
      reinterpret_cast<void**>(stacks + (thread + 1) * kStackBytes - thread % 64 * 64) - 2;
  *entry = reinterpret_cast<void*>(begin_thread);
  all[thread] = {static_cast<void*>(entry - kSavedRegisters)};
}

Stop run_warp(unsigned first, bool is_backwards) {
  for (;;) {
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      threadIdx.x = first + (is_backwards ? kWarp - 1 - lane : lane);
      switch_stacks(&scheduler_top, all[threadIdx.x].top);
    }
    for (unsigned lane = 1; lane < kWarp; ++lane) {
      demand(all[first + lane].stop == all[first].stop, "the lanes of a warp stay together");
    }
    if (all[first].stop != Stop::Shuffle) return all[first].stop;
  }
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread) {
  static bool is_backwards = false;
  is_backwards = !is_backwards;
  demand(blocks > 0 && threads > 0 && threads % kWarp == 0 && threads <= kMostThreads,
         "a grid has whole warps");
  kernel = &thread;
  gridDim.x = blocks;
  blockDim.x = threads;
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = is_backwards ? blocks - 1 - block : block;
    for (unsigned t = 0; t < threads; ++t) prepare(t);
    for (unsigned ended = 0; ended == 0;) {
      for (unsigned first = 0; first < threads; first += kWarp) {
        if (run_warp(is_backwards ? threads - kWarp - first : first, is_backwards) == Stop::End)
          ended += kWarp;
      }
      demand(ended == 0 || ended == threads, "all threads of a block reach each barrier");
    }
  }
}

}  // namespace dy2st::emulator

using namespace dy2st::emulator;

void emulator_barrier() { stop_at(Stop::Barrier); }

unsigned long long emulator_shuffle(unsigned long long value, unsigned from_lane) {
  Thread& own = all[threadIdx.x];
  const unsigned turn = own.shuffles++ % 2;
  own.offered[turn] = value;
  stop_at(Stop::Shuffle);
  return all[threadIdx.x / kWarp * kWarp + from_lane].offered[turn];
}
