#include "kernels/cpu/cpu_plan.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/cpu/arena.h"
#include "kernels/cpu/emit.h"

namespace dy2st::kernels::cpu {
namespace {

// libgomp waits for ever on threads that a forked child does not have.
bool is_forked_child = false;
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

// The memory of one run.
struct Frame {
  void* at(Location where) const {
    std::byte* const base = where.base >= 0 ? static_cast<std::byte*>(buffers[where.base])
                            : where.base == Location::kArena ? arena
                                                             : literals;
    return base + where.offset;
  }

  std::byte* scratch_of(int thread) const { return scratch + thread * scratch_bytes; }

  void* const* buffers;
  std::byte* arena;
  std::byte* literals;
  std::byte* scratch;
  size_t scratch_bytes;
};

// Each thread has one range of tasks, the same in every run.
void run_tasks(const Stage& stage, void* const* slots, std::byte* scratch, int thread,
               int threads) {
  const std::vector<int64_t>& counts = stage.task_counts;
  const int64_t total = std::reduce(counts.begin(), counts.end(), int64_t{1}, std::multiplies<>());
  const int64_t end = total * (thread + 1) / threads;
  int64_t tasks[fusion::kMaxAxes + 1];
  const size_t last = counts.size() - 1;
  for (int64_t task = total * thread / threads; task < end;) {
    int64_t rest = task;
    for (size_t loop = counts.size(); loop-- > 0; rest /= counts[loop]) {
      tasks[loop] = rest % counts[loop];
    }
    const int64_t length = std::min(counts[last] - tasks[last], end - task);
    tasks[last + 1] = tasks[last] + length;
    stage.code.as<KernelFunction>()(slots, tasks, scratch);
    task += length;
  }
}

void run_product(const Stage& stage, const Frame& frame, void* const* slots, int thread,
                 int threads) {
  const void* operands[Stage::kMostOperands];
  for (size_t i = 0; i < stage.operands.size(); ++i) operands[i] = frame.at(stage.operands[i]);
  const Epilogue epilogue{stage.code.as<void(void* const*, const Block*)>(), slots};
  stage.product->run(
      operands, stage.code ? nullptr : frame.at(stage.result), epilogue,
      {thread, threads, frame.arena + stage.shared_offset, frame.scratch_of(thread)});
}

void run_stage(const Stage& stage, const Frame& frame, int thread, int threads) {
  void* slots[Stage::kMostSlots];
  for (size_t i = 0; i < stage.slots.size(); ++i) slots[i] = frame.at(stage.slots[i]);
  if (stage.product) {
    run_product(stage, frame, slots, thread, threads);
  } else if (stage.task_counts.empty()) {
    stage.code.as<KernelFunction>()(slots, nullptr, frame.scratch_of(thread));
  } else {
    run_tasks(stage, slots, frame.scratch_of(thread), thread, threads);
  }
}

// Called by each thread of a region, which may have fewer threads than were asked for.
void run_together(const Phase& phase, const Frame& frame) {
  const int thread = omp_get_thread_num(), threads = omp_get_num_threads();
  const Stage* previous = nullptr;
  for (const Stage& stage : phase.stages) {
    if (previous != nullptr && (previous->most_threads > 1 || stage.most_threads > 1)) {
#pragma omp barrier
    }
    previous = &stage;
    // A product may have barriers of its own, which every thread has to reach.
    const bool needs_all = stage.product && stage.most_threads > 1;
    const int busy = needs_all ? threads : std::min(threads, stage.most_threads);
    if (thread < busy) run_stage(stage, frame, thread, busy);
  }
}

void run_phase(const Phase& phase, const Frame& frame, int threads) {
  if (!phase.is_threaded) threads = 1;
  if (threads == 1 || phase.starts_threads) {
    for (const Stage& stage : phase.stages) run_stage(stage, frame, 0, threads);
    return;
  }
  // Always the whole team: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(threads)
  run_together(phase, frame);
}

}  // namespace

CpuPlan::CpuPlan(Parts parts)
    : parts_(std::move(parts)),
      is_threaded_(std::ranges::any_of(parts_.phases, &Phase::is_threaded)) {}

bool CpuPlan::run(const Run& run) const {
  const int threads = is_threaded_ && !is_forked_child ? std::max(run.threads, 1) : 1;
  const size_t bytes = parts_.arena_bytes + threads * parts_.scratch_bytes;
  std::byte* const arena = bytes > 0 ? thread_arena(bytes) : nullptr;
  const Frame frame{run.buffers, arena, const_cast<std::byte*>(parts_.literals.data()),
                    arena + parts_.arena_bytes, parts_.scratch_bytes};
  for (const Phase& phase : parts_.phases) {
    if (phase.flag && *static_cast<const int32_t*>(frame.at(*phase.flag)) != 0) continue;
    run_phase(phase, frame, threads);
    if (phase.flag) return false;
  }
  return true;
}

}  // namespace dy2st::kernels::cpu
