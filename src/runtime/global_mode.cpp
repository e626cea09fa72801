#include "runtime/global_mode.h"

#include "frame_hook/hook.h"
#include "frame_hook/internals.h"
#include "frame_hook/scratch.h"
#include "runtime/executor.h"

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

ResumePoint& entry_point(Cache& cache, std::span<PyObject* const> slots) {
  const frame_hook::FrameShape shape{0, 0, slots.size()};
  return *cache.frame_point({&shape, 1}, slots);
}

// Kept out of on_frame, which every Python call passes through.
[[gnu::noinline]] std::optional<Ref> run_hot(Function& function,
                                             const frame_hook::StartingFrame& frame) {
  if (bytecode::Code::of(frame.code).is_skipped) return std::nullopt;
  Scratch<PyObject*, 32> slots(frame_hook::kFirstLocalSlot + frame.code->co_nlocalsplus);
  frame.read_slots(slots);
  if (!function.cache) {
    function.cache = std::make_unique<Cache>(Cache::Mode::Global);
    function.entry = &entry_point(*function.cache, slots);
  }
  bool is_worthless = false;
  std::optional<Ref> result =
      run_frame(*function.cache, *function.entry, slots, &frame, is_worthless);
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

Ref run_module_code(PyObject* code, PyObject* globals) {
  const Ref function = Ref::checked(PyFunction_New(code, globals));
  std::vector<PyObject*> slots{function.get(), code};
  slots.resize(slots.size() + reinterpret_cast<PyCodeObject*>(code)->co_nlocalsplus);
  Cache cache(Cache::Mode::Global);
  bool is_worthless = false;
  std::optional<Ref> result =
      hot_calls != 0 ? run_frame(cache, entry_point(cache, slots), slots, nullptr, is_worthless)
                     : std::nullopt;
  return Ref::checked(result ? result->release() : PyEval_EvalCode(code, globals, globals));
}

uint64_t threshold() { return hot_calls; }

void forget_hotness() { ++epoch; }

}  // namespace dy2st::runtime
