#include "runtime/executor.h"

#include <pthread.h>

#include <algorithm>

#include "bytecode/limits.h"
#include "frame_hook/internals.h"
#include "frame_hook/shutdown.h"
#include "kernels/cuda/api.h"
#include "runtime/journal.h"
#include "runtime/perform.h"
#include "runtime/segments.h"

namespace dy2st::runtime {
namespace {

using bytecode::Exit;
using bytecode::Reason;
using frame_hook::FrameShape;
using frame_hook::RealFrames;

// The interpreter serves signals and other threads at backward jumps. Here it is every few exits.
constexpr int kExitsPerPause = 32;

constexpr size_t kStackToCompile = 512 << 10, kStackToCall = 16 << 10;

size_t stack_left() {
  thread_local const uintptr_t lowest = [] {
    pthread_attr_t attributes;
    void* address = nullptr;
    size_t size = 0;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) return uintptr_t{0};
    pthread_attr_getstack(&attributes, &address, &size);
    pthread_attr_destroy(&attributes);
    return reinterpret_cast<uintptr_t>(address);
  }();
  return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - lowest;
}

// Tracers must see every frame. Inlined calls do not count towards the recursion limit, so near
// it, or near the end of the C stack, the calls have to be real.
bool may_run_compiled() {
  PyThreadState* const thread = PyThreadState_Get();
  return !bytecode::OwnWork::is_going_on && !frame_hook::is_traced(thread) &&
         frame_hook::calls_left(thread) > bytecode::kMaxRecursion && stack_left() > kStackToCompile;
}

bool is_strict(const Cache& cache) { return cache.mode == Cache::Mode::FullGraph; }

// Notes why CPython takes over, then lets `hand_back` do that, unless fullgraph=True forbids it.
template <class HandBack>
Ref leave(bool is_strict, const Exit& exit, const HandBack& hand_back) {
  if (!is_strict || exit.refusal.reason == Reason::Raises) {
    note_exit(exit);
    Ref result = hand_back();
    // If a handler caught the error, the rest of the call has run eagerly.
    if (!is_strict || !result) return result;
  }
  raise_capture_error(exit);
  return {};
}

// The same, for a segment that did not run.
template <class HandBack>
Ref decline(bool is_strict, const Outcome& outcome, const HandBack& hand_back) {
  if (outcome.attempt == Attempt::Declined) return leave(is_strict, outcome.exit(), hand_back);
  if (outcome.attempt == Attempt::OverBudget) {
    return leave(is_strict,
                 {{Reason::HandBack, "it has been compiled for too many different inputs"}},
                 hand_back);
  }
  note_exit({{Reason::HandBack, "a kernel met a bad value, or tensors that overlap"}});
  return hand_back();
}

Ref finish_in_cpython(std::span<const FrameShape> frames, std::span<Ref> slots) {
  return RealFrames(frames, slots).finish({}, frames.back().next);
}

// A call that is suspended at an exit.
class Suspended {
 public:
  explicit Suspended(Cache& cache) : cache_(cache), is_strict_(is_strict(cache)) {}

  // Goes on from an outcome that is Exited, to the end of the call.
  Ref run(Outcome outcome) {
    for (;;) {
      slots_ = std::move(outcome.slots);
      if (std::optional<Ref> result = cross(outcome)) return std::move(*result);
      outcome = next_segment();
      if (outcome.attempt == Attempt::Returned) return std::move(outcome.result);
      if (outcome.attempt != Attempt::Exited) {
        return decline(is_strict_, outcome, [&] { return finish_in_cpython(frames_, slots_); });
      }
    }
  }

 private:
  std::span<PyObject* const> borrowed_slots() const {
    static_assert(sizeof(Ref) == sizeof(PyObject*));
    return {reinterpret_cast<PyObject* const*>(slots_.data()), slots_.size()};
  }

  Outcome next_segment() {
    return point_ != nullptr ? run_segment(cache_, *point_, borrowed_slots(), false, is_strict_)
                             : Outcome{Attempt::OverBudget};
  }

  void pause(bool is_due) {
    if (++exits_ % kExitsPerPause != 0 && !is_due) return;
    PyEval_RestoreThread(PyEval_SaveThread());
    Py_MakePendingCalls();
  }

  // Performs the exit's instruction and moves to the point after it. Returns the call's result
  // instead if CPython had to take over.
  std::optional<Ref> cross(const Outcome& outcome) {
    const Exit& exit = outcome.exit();
    const bytecode::Instruction& instruction = exit.instruction;
    const Reason reason = exit.refusal.reason;
    const bool is_last = ends_compilation(reason), is_pause = reason == Reason::Pause;
    std::optional<size_t> count = is_pause || (is_last && !instruction.is_second)
                                      ? std::nullopt
                                      : operand_count(instruction, slots_);
    const bool only_resumes = !count && exit.can_resume;
    if (only_resumes) count = 0;
    if (!count || (is_strict_ && is_forbidden(reason))) {
      return leave(is_strict_, exit, [&] { return finish_in_cpython(exit.frames, slots_); });
    }
    if (!exit.is_detour) note_exit(exit);
    // Whether a loop pauses is a matter of timing, and so is what the next segment can take in.
    is_strict_ &= !is_pause;

    frames_ = exit.frames;
    FrameShape& top = frames_.back();
    auto* const code = reinterpret_cast<PyCodeObject*>(
        slots_[slots_.size() - top.slots + frame_hook::kCodeSlot].get());
    top.slots -= *count;
    // An error before the instruction is raised as from its end, since a `try` may start with it.
    top.next = instruction.end + only_resumes;
    const size_t kept = slots_.size() - *count;

    RealFrames real(frames_, slots_);
    Performed performed = frame_hook::may_wait_for_gil([&] {
      pause(is_pause);
      return PyErr_Occurred() == nullptr && !only_resumes
                 ? perform(instruction, std::span(slots_).subspan(kept))
                 : Performed();
    });
    slots_.resize(kept);
    int next = performed.jumps ? bytecode::Code::of(code).instructions[instruction.arg].start
               : only_resumes  ? instruction.start
                               : instruction.end;
    // CPython finishes as many frames as it must, and their caller goes on compiled.
    RealFrames::Attention attention = real.attention();
    const auto needs_cpython = [&] {
      return PyErr_Occurred() != nullptr || attention == RealFrames::Attention::Held;
    };
    const bool is_straight_on = !needs_cpython() && attention == RealFrames::Attention::None;
    for (; !is_last && real.count() > 1 && needs_cpython(); attention = real.attention()) {
      performed = {{real.finish_innermost(performed.pushed(), next)}, 1};
      slots_.resize(slots_.size() - frames_[real.count()].slots);
      next = frames_[real.count() - 1].next;
    }
    if (is_last || needs_cpython() || !may_run_compiled()) {
      return real.finish(performed.pushed(), next);
    }
    frames_.resize(real.count());
    real.take_back(slots_);

    std::ranges::move(performed.pushed(), std::back_inserter(slots_));
    frames_.back() = {next, next, frames_.back().slots + performed.count};
    if (!is_straight_on || !exit.has_fixed_slots) {
      point_ = cache_.frame_point(frames_, borrowed_slots());
    } else {
      ResumePoint*& successor = outcome.segment->successors[outcome.end + 1][performed.jumps];
      if (successor == nullptr) successor = cache_.frame_point(frames_, borrowed_slots());
      point_ = successor;
    }
    return std::nullopt;
  }

  Cache& cache_;
  bool is_strict_;
  ResumePoint* point_ = nullptr;
  std::vector<FrameShape> frames_;
  std::vector<Ref> slots_;
  unsigned exits_ = 0;
};

Ref complete(Cache& cache, Outcome outcome) {
  if (outcome.attempt == Attempt::Returned) return std::move(outcome.result);
  return Suspended(cache).run(std::move(outcome));
}

bool has_run(const Outcome& outcome) {
  return outcome.attempt == Attempt::Returned || outcome.attempt == Attempt::Exited;
}

// No C++ exception may pass into CPython.
template <class Body>
auto guarded(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (const PythonError&) {  // NOLINT(bugprone-empty-catch): the error is set already.
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const kernels::cuda::Failure& failure) {
    PyErr_Format(PyExc_RuntimeError, "CUDA error: %s", failure.what());
  } catch (const std::exception& error) {
    PyErr_Format(PyExc_SystemError, "an error in dy2st: %s", error.what());
  }
  return Ref();
}

}  // namespace

Ref run_call(Cache& cache, std::span<PyObject* const> slots, PyObject* keywords) {
  const auto eagerly = [&] {
    const size_t named = keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0;
    return Ref::steal(frame_hook::may_wait_for_gil([&] {
      return PyObject_Vectorcall(slots[0], slots.data() + 1, slots.size() - 1 - named, keywords);
    }));
  };
  return guarded([&] {
    if (!may_run_compiled()) {
      if (stack_left() > kStackToCall) return eagerly();
      return Ref::steal(
          PyErr_Format(PyExc_RecursionError, "a compiled function has used up the C stack"));
    }
    ResumePoint* const entry = cache.call_point(slots.size(), keywords);
    Outcome outcome = entry != nullptr ? run_segment(cache, *entry, slots, true, is_strict(cache))
                                       : Outcome{Attempt::OverBudget};
    return has_run(outcome) ? complete(cache, std::move(outcome))
                            : decline(is_strict(cache), outcome, eagerly);
  });
}

std::optional<Ref> run_frame(Cache& cache, ResumePoint& entry, std::span<PyObject* const> slots,
                             const frame_hook::StartingFrame* frame, bool& is_worthless) {
  return guarded([&]() -> std::optional<Ref> {
    if (!may_run_compiled()) return std::nullopt;
    Outcome outcome = run_segment(cache, entry, slots, true, false);
    if (outcome.attempt == Attempt::Exited && frame != nullptr) frame->drop_arguments();
    if (has_run(outcome)) return complete(cache, std::move(outcome));
    is_worthless = outcome.attempt == Attempt::Worthless;
    if (!is_worthless) decline(false, outcome, [] { return Ref(); });
    return std::nullopt;
  });
}

}  // namespace dy2st::runtime
