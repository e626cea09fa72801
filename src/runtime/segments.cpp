#include "runtime/segments.h"

#include <algorithm>
#include <chrono>

#include "frame_hook/internals.h"
#include "frame_hook/scratch.h"
#include "frameworks/framework.h"
#include "runtime/compiled.h"
#include "runtime/journal.h"

namespace dy2st::runtime {
namespace {

using bytecode::Reason;
using bytecode::Recipe;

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

std::shared_ptr<Segment> record(const ResumePoint& point, std::span<PyObject* const> slots,
                                bool must_be_worth_it) {
  struct Recording {
    bool was_recording = std::exchange(is_recording, true);
    ~Recording() { is_recording = was_recording; }
  } const recording;
  const auto began = std::chrono::steady_clock::now();
  frameworks::framework().refresh();
  const bool is_given_one = is_given_a_tensor(slots),
             needs_tensors = must_be_worth_it && !is_given_one;
  const bytecode::Options options{frameworks::framework(), compiled_type(),
                                  compiled_target_offset(), needs_tensors};
  auto segment = std::make_shared<Segment>(
      Segment{bytecode::record({slots, point.frames, point.keywords.get()}, options)});
  segment->met_tensor |= is_given_one;
  segment->runs_kernels = segment->program && segment->program->has_kernels();
  note_recording(*segment,
                 std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
  return segment;
}

void capture(const Recipe& recipe, void* const* slots, std::span<Ref> values) {
  for (const auto& [position, source] : recipe.captures) {
    values[position] = Ref::borrow(static_cast<PyObject*>(slots[index(source)]));
  }
}

// Allocating lets other threads run. This reads the state afresh, unless the tensors have changed.
bool still_holds(const Segment& segment, std::span<PyObject* const> roots, std::span<Ref> values) {
  std::vector<void*> slots(segment.guards.slot_count());
  std::ranges::copy(roots, slots.begin());
  std::vector<Ref> temporaries;
  if (segment.guards.check(slots.data(), temporaries) != nullptr) return false;
  for (const auto& [position, source] : segment.recipe.captures) {
    const Ref& old = temporaries.emplace_back(values[position]);  // Not freed until all are taken.
    if (old.get() != slots[index(source)] &&
        frameworks::framework().is_tensor_type(Py_TYPE(old.get())))
      return false;
  }
  capture(segment.recipe, slots.data(), values);
  return true;
}

void follow(const Recipe& recipe, std::span<Ref> values) {
  for (const auto& [position, constant] : recipe.constants) values[position] = constant;
  for (const Recipe::Step& step : recipe.steps) {
    Scratch<PyObject*, 32> operands(step.operands.size());
    std::ranges::transform(step.operands, operands.begin(),
                           [&](Recipe::Position position) { return values[position].get(); });
    values[step.result] = step.action(operands, step.number);
  }
}

// Runs the segment, unless one of its guards fails, which is then returned.
const guards::Guard* try_segment(Cache::Mode mode, std::span<PyObject* const> roots,
                                 Outcome& outcome) {
  const Segment& segment = *outcome.segment;
  Scratch<void*, 512> slots(segment.guards.slot_count());
  std::ranges::copy(roots, slots.begin());
  std::vector<Ref> temporaries;
  if (const guards::Guard* failed = segment.guards.check(slots.data(), temporaries)) return failed;

  if (const auto& exit = segment.exit) {
    const Reason reason = exit->refusal.reason;
    const bool is_forbidden =
        mode == Cache::Mode::FullGraph && reason != Reason::ValueExit && reason != Reason::Raises;
    outcome.attempt = Attempt::Declined;
    if (is_forbidden || exit->frames.empty()) return nullptr;
  }
  // The kernels may release the GIL, after which nothing in `slots` is sure to be alive.
  const Recipe& recipe = segment.recipe;
  Scratch<Ref, 128> values(recipe.size);
  capture(recipe, slots.data(), values);
  if (segment.program) {
    Scratch<Ref, 16> tensors(recipe.tensors.size());
    outcome.attempt = Attempt::Failed;
    std::function<bool()> confirm;
    if (segment.is_atomic && frame_hook::has_other_threads(PyThreadState_Get())) {
      confirm = [&] { return still_holds(segment, roots, values); };
    }
    const int end = segment.program->run({slots.data(), nullptr, tensors.data(), confirm});
    if (end == bytecode::Program::kFailed) return nullptr;
    for (size_t i = 0; i < tensors.size(); ++i) values[recipe.tensors[i]] = std::move(tensors[i]);
    if (segment.runs_kernels) note_run(outcome.segment);
  }
  follow(recipe, values);
  if (segment.exit) {
    outcome.attempt = Attempt::Exited;
    outcome.slots.reserve(recipe.results.size() + 2);
    for (const Recipe::Position position : recipe.results)
      outcome.slots.push_back(values[position]);
  } else {
    outcome.attempt = Attempt::Returned;
    outcome.result = std::move(values[recipe.results[0]]);
  }
  return nullptr;
}

}  // namespace

Outcome run_segment(Cache& cache, ResumePoint& point, std::span<PyObject* const> slots,
                    bool is_entry) {
  Outcome outcome{Attempt::Failed};
  std::shared_ptr<Segment> latest;
  const guards::Guard* latest_failure = nullptr;
  // By position, since running Python code may let another thread change the list.
  for (size_t i = 0; i < point.segments.size(); ++i) {
    outcome.segment = point.segments[i];
    const guards::Guard* const failed = try_segment(cache.mode, slots, outcome);
    if (failed == nullptr) {
      if (i != 0 && i < point.segments.size()) {
        std::rotate(point.segments.begin(), point.segments.begin() + i,
                    point.segments.begin() + i + 1);
      }
      point.surplus_misses -= point.surplus_misses != 0;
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
  outcome.segment = record(point, slots, must_be_worth_it);
  const Segment& segment = *outcome.segment;
  if (must_be_worth_it && (segment.exit ? !segment.met_tensor : !segment.runs_kernels)) {
    return {Attempt::Worthless};
  }
  // A counter or a rate may never repeat, so compiling a large program for one counts many times.
  const bool is_for_a_value = latest && latest_failure->op == guards::Op::Equals && segment.program;
  point.recordings += 1 + (is_for_a_value ? segment.program->kernels().size() / 4 : 0);
  point.segments.insert(point.segments.begin(), outcome.segment);
  if (try_segment(cache.mode, slots, outcome) != nullptr) outcome.attempt = Attempt::Failed;
  return outcome;
}

}  // namespace dy2st::runtime
