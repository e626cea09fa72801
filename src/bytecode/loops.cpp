// Decides which loops become loops of the graph. The first trip is always recorded as it comes,
// which settles the kinds of most variables and shows what a trip costs.
#include <algorithm>

#include "bytecode/counted.h"
#include "bytecode/paths.h"
#include "bytecode/roller.h"
#include "bytecode/snapshot.h"

namespace dy2st::bytecode {
namespace {

// A loop of a fixed length is unrolled unless it has this many trips and tensor calls.
constexpr int64_t kLeastTrips = 8, kLeastCalls = 128;
constexpr int64_t kLeastTripsWithBreak = 4;  // Each of those nests one branch deeper,
constexpr int64_t kMostTripsWithBreak = 64;  // so no more than this many are ever unrolled.
// A loop with a backward pass is never rolled. From this many tensor calls on, nor is it unrolled.
constexpr int64_t kLeastCallsToStep = 32;

// Gives nothing if the loop has to go on unrolled.
std::optional<Paths> roll_or_leave(Trace& t, Walker& walker, const Loop& loop, bool can_unroll) {
  Frame& frame = t.frames.back();
  frame.current = loop.head;
  const size_t location = t.location();
  if (!t.options.converts()) t.unrolled.emplace(location, t.options.why_unconverted);
  // Each trial of it would repeat those of its inner loops, and that multiplies with the depth.
  const auto progress = std::ranges::find(frame.loops, loop.head, &Progress::head);
  if (t.undone_steps - progress->undone_steps > kMaxUndoneSteps) {
    t.unrolled.emplace(location, "the loops in it are too many or too deep");
    can_unroll = false;
  }
  if (t.last_backward_call > progress->tensor_calls) {
    t.unrolled.emplace(location, "it has a backward pass");
    can_unroll &= !frame.can_be_left();
  }
  if (!t.unrolled.contains(location)) {
    try {
      return Roller(t, walker, loop, can_unroll).roll();
    } catch (const Unrollable& unrollable) {
      t.unrolled.emplace(location, unrollable.cause);
    }
  }
  if (can_unroll) return std::nullopt;
  const Refusal refusal{Reason::ValueExit,
                        "a loop that is not compiled whole: " + t.unrolled[location]};
  const bool can_leave = frame.can_be_left();
  if (can_leave && t.flow.depth() > 0) t.take_side_exit({refusal, locate(t)});
  t.count_step(can_leave);
  throw Refusal(refusal);
}

}  // namespace

// A loop that the frame was resumed inside is entered when it first gets to its head.
Progress& Walker::progress_of(size_t head) {
  const auto found = std::ranges::find(frame.loops, head, &Progress::head);
  return found != frame.loops.end() ? *found : frame.loops.emplace_back(Progress{head, SIZE_MAX});
}

void Walker::enter_loop() {
  progress_of(frame.next) = {frame.next, t.flow.depth(), t.tensor_calls(), t.undone_steps};
}

void Walker::note_varying_test() {
  const size_t target = frame.decoded->instructions[frame.current].arg;
  for (Progress& progress : frame.loops) {
    const Loop* const loop = structure().closed_by(frame.current, progress.head);
    progress.has_varying_test |=
        loop != nullptr &&
        !(structure().contains(*loop, target) && structure().contains(*loop, frame.current + 1));
  }
}

std::optional<Paths> Walker::go_round(const Loop& loop) {
  Progress& progress = progress_of(loop.head);
  if (t.last_backward_call > progress.tensor_calls && frame.can_be_left() &&
      t.tensor_calls() - progress.tensor_calls >= kLeastCallsToStep) {
    return roll_or_leave(t, *this, loop, false);
  }
  if (progress.depth == SIZE_MAX) {
    enter_loop();
    return std::nullopt;
  }
  ++progress.trips;
  // A `for` is rolled once it is known to have another item, so that each trip ends in the test.
  if (frame.decoded->instructions[loop.head].opcode == Opcode::ForIter) return std::nullopt;
  const bool ends_late = t.flow.depth() > progress.depth;
  if (loop.yields && frame.consumer == nullptr) {
    // It cannot be rolled, and nothing known now would ever end it.
    if (ends_late && progress.trips >= kLeastTripsWithBreak)
      refuse("a generator's loop that a tensor's value ends", Reason::ValueExit);
    return std::nullopt;
  }
  const int64_t calls = t.tensor_calls() - progress.tensor_calls;
  const bool is_long =
      progress.has_varying_test ? calls > 0 : progress.trips >= kLeastTrips && calls >= kLeastCalls;
  return ends_late || is_long ? roll_or_leave(t, *this, loop, !ends_late) : std::nullopt;
}

std::optional<Paths> Walker::take_item() {
  const Sym iterator = frame.stack.back();
  const Counted& counted = *counted_part(t, iterator);
  const size_t head = frame.next - 1;
  const Progress progress = progress_of(head);
  const bool ends_late = t.flow.depth() > progress.depth;
  const int64_t calls = t.tensor_calls() - progress.tensor_calls;
  const Loop* const loop = progress.trips > 0 ? structure().closed_by(head, head) : nullptr;
  if (loop != nullptr && (!loop->yields || frame.consumer != nullptr) &&
      (ends_late || calls > 0 || iterator->real)) {
    const std::optional<Size> left = counted.left();
    bool is_long = true;
    bool can_unroll = !ends_late && left && left->is_known_at_entry() && !iterator->real;
    if (left && left->is_constant() && !iterator->real) {
      const int64_t trips = left->bits();
      is_long = ends_late ? trips >= kLeastTripsWithBreak
                          : trips >= kLeastTrips && calls >= kLeastCalls * progress.trips / trips;
      can_unroll = !ends_late || trips <= kMostTripsWithBreak;
    }
    if (!ends_late && calls == 0) t.unrolled.emplace(t.location(), "it does no tensor work");
    if (auto exits = is_long ? roll_or_leave(t, *this, *loop, can_unroll) : std::nullopt)
      return exits;
  }
  frame.stack.push_back(counted.take());
  return std::nullopt;
}

}  // namespace dy2st::bytecode
