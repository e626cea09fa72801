#include "kernels/cpu/routine.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <span>

#include "kernels/cpu/emit.h"
#include "kernels/cpu/float_flags.h"
#include "kernels/cpu/team.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr int64_t kMostThreads = 1024;
constexpr int64_t kMostTurns = 256;  // For each thread, at the tasks of an uneven stage.

// libgomp waits for ever on threads that a forked child does not have.
bool is_forked_child = false;
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

// The memory and the sizes of one run.
struct Frame {
  void* at(const Location& where) const {
    const auto base =
        where.base >= 0 ? std::bit_cast<intptr_t>(buffers[where.base]) : bases[~where.base];
    return std::bit_cast<void*>(base + where.offset.in(words));
  }

  std::byte* scratch_of(int thread) const { return scratch + thread * scratch_bytes; }

  const Product* product_of(const Stage& stage) const {
    return stage.family < 0 ? stage.product.get() : products[stage.family].get();
  }

  double cycles_of(const Stage& stage) const {
    const Product* const product = product_of(stage);
    return static_cast<double>(stage.cycles.in(words)) + (product ? product->cycles() : 0);
  }

  int threads_for(const Stage& stage) const {
    return most_threads(cycles_of(stage), stage.is_product() ? INT64_MAX : stage.tasks.in(words));
  }

  // How many of `threads` are given a part. A product may have barriers, which all have to reach.
  int busy_for(const Stage& stage, int threads) const {
    const int most = threads_for(stage);
    return stage.is_product() && most > 1 ? threads : std::min(threads, most);
  }

  bool favours_threads(const Stage& stage, team::Ledger& ledger) const {
    return !ledger.may_be_resting() || ledger.favours_threads(cycles_of(stage), team::now());
  }

  void* const* buffers;
  const int64_t* words;
  const intptr_t* bases;  // By the complement of a Location's base.
  size_t scratch_bytes;
  std::byte* scratch;
  const std::shared_ptr<const Product>* products;  // By family.
  std::byte* shared;                               // For those products.
  bool is_watched;
  double least_shared_cycles, alone_below;
};

size_t bytes_of(const Routine::Pool& pool, const int64_t* words) {
  int64_t most = 0;
  for (const Quantity& need : pool) most = std::max(most, need.in(words));
  return aligned(std::min(most, kTooManyBytes));
}

void run_product(const Stage& stage, const Frame& frame, void* const* slots, int thread,
                 int threads, int planned) {
  const void* operands[Stage::kMostOperands];
  for (size_t i = 0; i < stage.operands.size(); ++i) operands[i] = frame.at(stage.operands[i]);
  const Epilogue epilogue{stage.code.as<void(void* const*, const Block*)>(), slots};
  std::byte* const shared =
      stage.family < 0 ? static_cast<std::byte*>(frame.at(stage.shared)) : frame.shared;
  frame.product_of(stage)->run(operands, stage.code ? nullptr : frame.at(stage.result), epilogue,
                               {thread, threads, shared, frame.scratch_of(thread), planned});
}

// `turns` counts those that the threads have taken, if they are to take turns.
void run_stage(const Stage& stage, const Frame& frame, int thread, int threads, int planned,
               std::atomic<int64_t>* turns = nullptr) {
  void* slots[Stage::kMostSlots];
  for (size_t i = 0; i < stage.slots.size(); ++i) slots[i] = frame.at(stage.slots[i]);
  if (stage.is_product()) return run_product(stage, frame, slots, thread, threads, planned);
  if (stage.takes_pointers) {
    return stage.code.as<void(void*, void*, void*)>()(slots[0], slots[1], slots[2]);
  }
  const int64_t total = stage.tasks.in(frame.words);
  if (turns != nullptr && threads > 1) {
    const int64_t count =
        std::min<int64_t>(most_threads(frame.cycles_of(stage), total), threads * kMostTurns);
    for (int64_t turn = 0; (turn = turns->fetch_add(1, std::memory_order_relaxed)) < count;) {
      const int64_t tasks[] = {total * turn / count, total * (turn + 1) / count};
      stage.code.as<KernelFunction>()(slots, tasks, frame.scratch_of(thread));
    }
    return;
  }
  // Each thread has one range of tasks, the same in every run.
  int64_t tasks[] = {0, total};
  if (threads > 1) {
    tasks[0] = total * thread / threads;
    tasks[1] = total * (thread + 1) / threads;
  }
  stage.code.as<KernelFunction>()(slots, tasks, frame.scratch_of(thread));
}

// Brings the float flags that helpers raise to the calling thread.
class HelpersFlags {
 public:
  explicit HelpersFlags(const Frame& frame) : is_watched_(frame.is_watched) {}
  HelpersFlags(const HelpersFlags&) = delete;
  ~HelpersFlags() {
    if (has_raised_) float_flags::raise();
  }

  void clear(int thread) const {
    if (is_watched_ && thread != 0) float_flags::clear();
  }
  void gather() {
    if (is_watched_ && float_flags::are_raised()) has_raised_ = true;
  }

 private:
  const bool is_watched_;
  std::atomic<bool> has_raised_ = false;
};

// Returns how many stages it has run. It stops at one that the ledger wants on one thread.
size_t run_together(std::span<const Stage> stages, const Frame& frame, int threads) {
  HelpersFlags flags(frame);
  std::atomic<size_t> end = stages.size();
  const bool is_uneven = std::ranges::any_of(stages, &Stage::is_uneven);
  std::vector<std::atomic<int64_t>> turns(is_uneven ? stages.size() : 0);
  team::run(threads, [&, stages](int thread, int count) {
    flags.clear(thread);
    int previous = 0;
    for (size_t s = 0; s < stages.size(); ++s) {
      const int busy = frame.busy_for(stages[s], count);
      if (previous > 0 && (previous > 1 || busy > 1)) {
        if (thread == 0 && !frame.favours_threads(stages[s], team::ledger())) end = s;
        team::barrier();
        if (end == s) break;
      }
      previous = busy;
      if (thread < busy)
        run_stage(stages[s], frame, thread, busy, busy, stages[s].is_uneven ? &turns[s] : nullptr);
    }
    flags.gather();
  });
  return end;
}

// The waits inside a library cannot be seen, so it is held to a generous multiple of its estimate.
void run_library(const Stage& stage, const Frame& frame, int threads) {
  constexpr double kLeeway = 4;
  HelpersFlags flags(frame);
  if (frame.is_watched) team::run(threads, [&](int thread, int) { flags.clear(thread); });
  const team::Ticks start = team::now();
  run_stage(stage, frame, 0, threads, threads);
  const team::Ticks end = team::now();
  const auto allowed = static_cast<team::Ticks>(kLeeway * frame.cycles_of(stage));
  team::ledger().enter(allowed - (end - start), threads, end);
  if (frame.is_watched) team::run(threads, [&](int, int) { flags.gather(); });
}

// Whether threads can share that many of its cycles.
bool shares(const Phase& phase, const Frame& frame, double cycles) {
  for (const Stage& stage : phase.stages) {
    if (cycles <= 0) break;
    if (frame.threads_for(stage) > 1) cycles -= frame.cycles_of(stage);
  }
  return cycles <= 0;
}

void run_phase(const Phase& phase, const Frame& frame, int threads) {
  if (threads == 1 || !shares(phase, frame, frame.least_shared_cycles)) {
    for (const Stage& stage : phase.stages) run_stage(stage, frame, 0, 1, 1);
    return;
  }
  const bool is_short = !shares(phase, frame, frame.alone_below);
  for (std::span rest = phase.stages; !rest.empty();) {
    size_t done = 1;
    if (is_short || !frame.favours_threads(rest[0], team::ledger())) {
      run_stage(rest[0], frame, 0, 1, frame.busy_for(rest[0], threads));
    } else if (phase.starts_threads) {
      run_library(rest[0], frame, threads);
    } else {
      done = run_together(rest, frame, threads);
    }
    rest = rest.subspan(done);
  }
}

bool passes(const Phase& checkpoint, const Frame& frame) {
  if (checkpoint.is_for_float_flags) return !float_flags::are_raised();
  return *static_cast<const int32_t*>(frame.at(*checkpoint.flag)) != 0;
}

bool run_phases(const std::vector<Phase>& phases, const Frame& frame, int threads, double* cycles) {
  for (const Phase& phase : phases) {
    if (phase.flag && passes(phase, frame)) continue;
    run_phase(phase, frame, threads);
    if (phase.flag) return false;
    if (cycles == nullptr) continue;
    for (const Stage& stage : phase.stages) *cycles += frame.cycles_of(stage);
  }
  return true;
}

}  // namespace

int most_threads(double cycles, int64_t tasks) {
  const auto most = static_cast<double>(std::clamp<int64_t>(tasks, 1, kMostThreads));
  return static_cast<int>(std::clamp(cycles * (1 / kCyclesPerThread), 1.0, most));
}

std::shared_ptr<const Product> Routine::Family::at(const int64_t* words) const {
  int64_t values[Stage::kMostSlots];
  for (size_t i = 0; i < sizes.size(); ++i) values[i] = sizes[i].in(words);
  return products->at(values);
}

bool Routine::run(const Call& call) const {
  const int threads = may_use_threads && !is_forked_child ? std::max(call.threads, 1) : 1;
  intptr_t bases[~Location::kFirstPool] = {};
  bases[~Location::kLiterals] = std::bit_cast<intptr_t>(literals.data());
  Frame frame{call.buffers, call.words, bases, scratch_bytes};
  frame.is_watched = is_watched;
  frame.least_shared_cycles = least_shared_cycles;
  frame.alone_below = call.alone_below;
  if (pools.empty() && scratch.empty() && families.empty() && arena_bytes + scratch_bytes == 0) {
    return run_phases(phases, frame, threads, call.cycles);
  }

  const Arena::Loan loan;
  size_t shared_bytes = 0;
  std::vector<std::shared_ptr<const Product>> products;
  products.reserve(families.size());
  for (const Family& family : families) {
    products.push_back(family.at(call.words));
    frame.scratch_bytes = std::max(frame.scratch_bytes, aligned(products.back()->own_bytes()));
    shared_bytes = std::max(shared_bytes, aligned(products.back()->shared_bytes()));
  }
  frame.products = products.data();
  frame.scratch_bytes = std::max(frame.scratch_bytes, bytes_of(scratch, call.words));
  std::byte* const memory = loan.take(arena_bytes + shared_bytes + threads * frame.scratch_bytes);
  bases[~Location::kArena] = std::bit_cast<intptr_t>(memory);
  frame.shared = memory + arena_bytes;
  frame.scratch = frame.shared + shared_bytes;
  if (!pools.empty()) {
    auto* next = loan.take<intptr_t>(std::size(bases) + pools.size());
    frame.bases = next;
    next = std::ranges::copy(bases, next).out;
    for (const Pool& pool : pools) {
      *next++ = std::bit_cast<intptr_t>(loan.take(bytes_of(pool, call.words)));
    }
  }
  return run_phases(phases, frame, threads, call.cycles);
}

}  // namespace dy2st::kernels::cpu
