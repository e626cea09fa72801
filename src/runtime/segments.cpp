#include "runtime/segments.h"

#include <algorithm>
#include <bit>
#include <chrono>

#include "frame_hook/internals.h"
#include "frame_hook/names.h"
#include "frame_hook/scratch.h"
#include "frameworks/framework.h"
#include "runtime/compiled.h"
#include "runtime/ends.h"
#include "runtime/journal.h"

namespace dy2st::runtime {
namespace {

using bytecode::Program;
using bytecode::Recipe;

// A segment is given up after this many more failed runs than good ones,
constexpr size_t kMaxSurplusFailures = 3;
constexpr size_t kMaxSkippedCalls = 1024;  // and tried again at intervals that grow to this.

// Whether a function's arguments show a tensor, at the top or in *args or **kwargs.
bool is_given_a_tensor(std::span<PyObject* const> slots) {
  const auto is_tensor = [](PyObject* object) {
    return object != nullptr && frameworks::framework().is_tensor_type(Py_TYPE(object));
  };
  return std::ranges::any_of(slots, [&](PyObject* slot) {
    if (slot != nullptr && PyTuple_CheckExact(slot)) {
      return std::ranges::any_of(std::span(&PyTuple_GET_ITEM(slot, 0), PyTuple_GET_SIZE(slot)),
                                 is_tensor);
    }
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; slot != nullptr && PyDict_CheckExact(slot) &&
                                  PyDict_Next(slot, &position, nullptr, &value) != 0;) {
      if (is_tensor(value)) return true;
    }
    return is_tensor(slot);
  });
}

std::string package_of(PyObject* globals) {
  PyObject* const name = PyDict_GetItem(globals, "__name__"_s);
  const std::string whole = name != nullptr && PyUnicode_Check(name) ? text_of(name) : "";
  return whole.substr(0, whole.find('.'));
}

// Whether a function uses NumPy or torch by name, and so may go on to tensors after a break, as
// one does that starts by printing or by seeding. The libraries' own mostly do not.
bool names_a_library(std::span<PyObject* const> frame) {
  const auto is_a_librarys = [](PyObject* globals) {
    const std::string package = package_of(globals);
    return package == "numpy" || package == "torch";
  };
  PyObject* const globals = PyFunction_GET_GLOBALS(frame[frame_hook::kFunctionSlot]);
  PyObject* const names = reinterpret_cast<PyCodeObject*>(frame[frame_hook::kCodeSlot])->co_names;
  return !is_a_librarys(globals) &&
         std::ranges::any_of(std::span(&PyTuple_GET_ITEM(names, 0), PyTuple_GET_SIZE(names)),
                             [&](PyObject* name) {
                               PyObject* const value = PyDict_GetItem(globals, name);
                               return value != nullptr && PyModule_Check(value) &&
                                      is_a_librarys(PyModule_GetDict(value));
                             });
}

bool is_worth_keeping(const Segment& segment, std::span<PyObject* const> frame) {
  const auto& exit = segment.main.exit;
  if (!exit) return segment.runs_kernels;
  return segment.met_tensor ||
         (exit->refusal.reason == bytecode::Reason::Break && names_a_library(frame));
}

const char* why_unconverted(const ResumePoint& point) {
  if (point.keeps_rolling_back)
    return "a tensor's value is needed, in code whose compiled form keeps failing its checks";
  return bytecode::test_switches.converts ? "" : "a tensor's value is needed";
}

std::shared_ptr<Segment> record(const Cache& cache, ResumePoint& point,
                                std::span<PyObject* const> slots, bool must_be_worth_it) {
  const bytecode::OwnWork recording;
  const auto began = std::chrono::steady_clock::now();
  frameworks::framework().refresh();
  const bool is_given_one = is_given_a_tensor(slots),
             needs_tensors = must_be_worth_it && !is_given_one;
  const bytecode::Options options{
      frameworks::framework(), compiled_type(), compiled_target_offset(), needs_tensors,
      point.history,           cache.dynamism,  why_unconverted(point)};
  auto segment = std::make_shared<Segment>(
      Segment{bytecode::record({slots, point.frames, point.keywords.get()}, options)});
  segment->met_tensor |= is_given_one;
  segment->runs_kernels = segment->program && segment->program->has_kernels();
  segment->successors.resize(1 + segment->side_ends.size());
  for (int end = Program::kMainEnd; end < std::ssize(segment->side_ends); ++end) {
    segment->most_outputs =
        std::max(segment->most_outputs, segment->end(end).recipe.outputs.size());
  }
  note_recording(*segment,
                 std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
  return segment;
}

void hold(const Segment& segment, void* const* slots, std::span<Ref> held) {
  for (size_t i = 0; i < held.size(); ++i) {
    held[i] = Ref::borrow(static_cast<PyObject*>(slots[index(segment.held[i])]));
  }
}

// Allocating lets other threads run. This reads the state afresh, unless the program's own inputs
// have changed.
bool still_holds(const Segment& segment, size_t root_count, std::span<void*> slots,
                 std::span<const int64_t> words, std::span<Ref> held) {
  std::vector<void*> new_slots(slots.size());
  std::copy_n(slots.begin(), root_count, new_slots.begin());
  std::vector<int64_t> new_words(words.begin(), words.end());
  std::vector<Ref> temporaries;
  if (segment.guards.check(new_slots.data(), new_words.data(), temporaries) != nullptr ||
      !std::ranges::equal(words, new_words)) {
    return false;
  }
  for (size_t i = 0; i < held.size(); ++i) {
    PyObject* const old =
        temporaries.emplace_back(held[i]).get();  // Not freed until all are taken.
    auto* const now = static_cast<PyObject*>(new_slots[index(segment.held[i])]);
    if (old != now && (frameworks::framework().is_tensor_type(Py_TYPE(old)) ||
                       (PyFloat_Check(old) && !guards::same_constant(old, now)))) {
      return false;
    }
    if (PyFloat_Check(old)) new_slots[index(segment.held[i])] = old;
  }
  for (const guards::Source source : segment.held) slots[index(source)] = new_slots[index(source)];
  hold(segment, slots.data(), held);
  return true;
}

// Runs the segment, unless one of its guards fails, which is then returned.
const guards::Guard* try_segment(bool is_strict, std::span<PyObject* const> roots,
                                 Outcome& outcome) {
  Segment& segment = *outcome.segment;
  const guards::SizeChecks& sizes = segment.guards.sizes();
  Scratch<void*, 512> slots(segment.guards.slot_count());
  Scratch<int64_t, 256> words(sizes.word_count());
  std::ranges::copy(roots, slots.begin());
  std::vector<Ref> temporaries;
  if (const auto* failed = segment.guards.check(slots.data(), words.data(), temporaries))
    return failed;

  if (const auto& exit = segment.main.exit) {
    outcome.attempt = Attempt::Declined;
    if ((is_strict && is_forbidden(exit->refusal.reason)) || exit->frames.empty()) return nullptr;
  }
  // The kernels may release the GIL, after which nothing else in `slots` is sure to be alive.
  Scratch<Ref, 128> held(segment.program ? segment.held.size() : 0);
  hold(segment, slots.data(), held);
  Scratch<Ref, 16> outputs(segment.most_outputs);
  if (segment.program) {
    outcome.attempt = Attempt::Skipped;
    if (segment.calls_to_skip > 0) return --segment.calls_to_skip, nullptr;
    outcome.attempt = Attempt::Failed;
    std::function<bool()> confirm;
    if (segment.is_atomic &&
        (!segment.library_calls.empty() || frame_hook::has_other_threads(PyThreadState_Get()))) {
      confirm = [&] { return still_holds(segment, roots.size(), slots, words, held); };
    }
    Scratch<uint64_t, 64> calls_made(segment.library_calls.size());
    std::ranges::fill(calls_made, 0);
    const int end = segment.program->run(
        {slots.data(), sizes.symbols(words.data()), outputs.data(), confirm, calls_made.data()});
    outcome.end = end;
    if (end < Program::kMainEnd) return nullptr;
    for (size_t i = 0; i < calls_made.size(); ++i)
      note_exit(segment.library_calls[i], calls_made[i]);
    if (segment.runs_kernels) note_run(outcome.segment);
  }
  const auto& [recipe, exit] = segment.end(outcome.end);
  Scratch<Ref, 128> values(recipe.size);
  follow(recipe, sizes, {slots.data(), words.data(), outputs}, values);
  if (exit) {
    outcome.attempt = Attempt::Exited;
    outcome.slots.reserve(recipe.results.size() + 2);
    for (const Recipe::Position position : recipe.results)
      outcome.slots.push_back(values[position]);
  } else {
    outcome.attempt = Attempt::Returned;
    outcome.result = std::move(values[recipe.results.at(0)]);
  }
  return nullptr;
}

// Its checks may fail where Python has no error, as when an int outgrows 64 bits.
void count_failures(ResumePoint& point, const Outcome& outcome) {
  size_t& failures = outcome.segment->surplus_failures;
  if (outcome.attempt != Attempt::Failed) {
    failures -= failures != 0 && outcome.attempt != Attempt::Skipped;
  } else if (++failures <= kMaxSurplusFailures) {
    return;
  } else if (outcome.segment->is_converted && outcome.end == Program::kFailed) {
    point.keeps_rolling_back = true;
    std::erase(point.segments, outcome.segment);
  } else {
    failures = std::min(failures, kMaxSurplusFailures + std::countr_zero(kMaxSkippedCalls));
    outcome.segment->calls_to_skip = size_t{1} << (failures - kMaxSurplusFailures);
  }
}

}  // namespace

Outcome run_segment(Cache& cache, ResumePoint& point, std::span<PyObject* const> slots,
                    bool is_entry, bool is_strict) {
  Outcome outcome{Attempt::Failed};
  std::shared_ptr<Segment> latest;
  const guards::Guard* latest_failure = nullptr;
  // By position, since running Python code may let another thread change the list.
  for (size_t i = 0; i < point.segments.size(); ++i) {
    outcome.segment = point.segments[i];
    const guards::Guard* const failed = try_segment(is_strict, slots, outcome);
    if (failed == nullptr) {
      if (i != 0 && i < point.segments.size()) {
        std::rotate(point.segments.begin(), point.segments.begin() + i,
                    point.segments.begin() + i + 1);
      }
      point.surplus_misses -= point.surplus_misses != 0;
      count_failures(point, outcome);
      return outcome;
    }
    if (i == 0) std::tie(latest, latest_failure) = std::pair(outcome.segment, failed);
  }

  if (point.recordings >= kMaxSegmentsPerPoint) {
    // Where most calls miss, trying the segments costs more than they save.
    if (++point.surplus_misses > kMaxSegmentsPerPoint) std::exchange(point.segments, {});
    return {Attempt::OverBudget};
  }
  if (latest) note_miss(*latest, *latest_failure);
  const bool must_be_worth_it =
      is_entry && cache.mode == Cache::Mode::Global && !bytecode::test_switches.keeps_everything;
  outcome.segment = record(cache, point, slots, must_be_worth_it);
  const Segment& segment = *outcome.segment;
  if (must_be_worth_it && !is_worth_keeping(segment, slots)) return {Attempt::Worthless};
  // A value that cannot be a symbol may never repeat, so compiling a large program for one counts
  // many times.
  const bool is_for_a_value = latest && latest_failure->op == guards::Op::Equals && segment.program;
  point.recordings += 1 + (is_for_a_value ? segment.program->kernels().size() / 4 : 0);
  point.segments.insert(point.segments.begin(), outcome.segment);
  if (try_segment(is_strict, slots, outcome) != nullptr) outcome.attempt = Attempt::Failed;
  return outcome;
}

}  // namespace dy2st::runtime
