#include "runtime/global_mode.h"

#include "frame_hook/hook.h"
#include "frame_hook/internals.h"
#include "runtime/executor.h"
#include "runtime/scratch.h"

namespace dy2st::runtime {
namespace {

// Code that showed no tensor work is looked at again after this many times as many calls.
constexpr uint64_t kBackOff = 64;

uint64_t hot_calls = 0;
uint64_t epoch = 0;

struct Function {
  explicit Function(PyCodeObject* code) : has_loop(bytecode::has_loop(code)) {}

  const bool has_loop;
  uint64_t counted_in = epoch, calls = 0, next_look = 0;
  std::unique_ptr<Cache> cache;
  ResumePoint* entry = nullptr;
};

std::optional<Ref> run_hot(Function& function, const frame_hook::StartingFrame& frame) {
  Scratch<PyObject*, 32> slots(frame_hook::kFirstLocalSlot + frame.code->co_nlocalsplus);
  frame.read_slots(slots);
  if (!function.cache) {
    function.cache = std::make_unique<Cache>(Cache::Mode::Global);
    const frame_hook::FrameShape shape{0, 0, slots.size()};
    function.entry = &function.cache->frame_point({&shape, 1}, slots);
  }
  bool is_worthless = false;
  std::optional<Ref> result = run_frame(*function.cache, *function.entry, slots, is_worthless);
  if (is_worthless && function.entry->segments.empty()) {
    function.next_look = function.calls * kBackOff;
  } else if (is_worthless) {
    ++function.entry->recordings;  // Its other inputs still run compiled, within the budget.
  }
  return result;
}

std::optional<Ref> on_frame(const frame_hook::StartingFrame& frame) {
  Function& function = frame_hook::CodeExtra<Function>::of(frame.code);
  if (std::exchange(function.counted_in, epoch) != epoch) function.calls = function.next_look = 0;
  ++function.calls;
  const bool is_hot = function.has_loop || function.calls >= hot_calls;
  if (!is_hot || function.calls < function.next_look) return std::nullopt;
  return run_hot(function, frame);
}

}  // namespace

bool set_threshold(uint64_t threshold) {
  if (!frame_hook::set_handler(threshold != 0 ? on_frame : nullptr)) return false;
  hot_calls = threshold;
  return true;
}

uint64_t threshold() { return hot_calls; }

void forget_hotness() { ++epoch; }

}  // namespace dy2st::runtime
