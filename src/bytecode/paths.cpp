#include "bytecode/paths.h"

#include <algorithm>

#include "bytecode/joins.h"

namespace dy2st::bytecode {
namespace {

// What an `except` clause that does not match consists of.
bool only_passes_exceptions(Opcode opcode) {
  using enum Opcode;
  return opcode == Nop || opcode == PushExcInfo || opcode == LoadGlobal || opcode == BuildTuple ||
         opcode == CheckExcMatch || opcode == JumpIfFalse || opcode == Copy ||
         opcode == PopExcept || opcode == Reraise;
}

// The runtime can always perform ToBool, and so needs no offset at which CPython could.
bool can_stop_at(const Instruction& instruction) {
  return instruction.opcode != Opcode::PushExcInfo &&
         (!instruction.is_second || instruction.opcode == Opcode::ToBool);
}

bool only_moves_values(Opcode opcode) {
  using enum Opcode;
  return opcode == StoreFast || opcode == StoreDeref || opcode == StoreGlobal || opcode == Pop ||
         opcode == Return || opcode == TakeFast || opcode == Swap;
}

Paths just(Path path) {
  Paths paths;
  paths.push_back(std::move(path));
  return paths;
}

}  // namespace

Value both(std::optional<Value> a, Value b) { return a ? *a & b : b; }

const Structure& Walker::structure() {
  if (structure_ == nullptr) structure_ = &Structure::of(frame.code);
  return *structure_;
}

Rank Walker::rank_of(const Path& path) {
  if (path.has_returned) return kReturned;
  return path.latch != nullptr ? path.latch->latch : structure().rank(path.next);
}

Path Walker::save(size_t next) {
  const Loop* const latch =
      next <= frame.current ? structure().closed_by(frame.current, next) : nullptr;
  return {{}, frame.locals, frame.stack, next, frame.handling, t.mode(), latch};
}

void Walker::load(Path path) {
  frame.locals = std::move(path.locals);
  frame.stack = std::move(path.stack);
  frame.next = path.next;
  frame.current = path.next - path.has_item;
  frame.handling = path.handling;
  interpreter_.has_item = path.has_item;
  t.set_mode(path.mode);
}

// Paths stay apart for as long as their stacks hold values that would make a choice, since the
// next instructions are about to use those.
bool Walker::merge(Path& into, const Path& other) {
  if (into.mode != other.mode || into.handling != other.handling) return false;
  for (size_t i = 0; i < into.stack.size() && !into.has_returned; ++i) {
    if (into.stack[i] == other.stack[i]) continue;
    Pattern pattern;
    pattern.widen(t, {into.stack[i], other.stack[i]});
    if (pattern.is_a_choice()) return false;
  }
  for (const auto slots : {&Path::locals, &Path::stack}) {
    for (size_t i = 0; i < (into.*slots).size(); ++i) {
      (into.*slots)[i] = select(t, *other.when, (other.*slots)[i], (into.*slots)[i]);
    }
  }
  into.when = *into.when | *other.when;
  return true;
}

Path Walker::take_lowest(Paths& waiting) {
  const auto lowest =
      std::ranges::min_element(waiting, {}, [&](const Path& p) { return rank_of(p); });
  Path path = std::move(*lowest);
  waiting.erase(lowest);
  std::erase_if(waiting, [&](const Path& other) {
    return rank_of(other) == rank_of(path) && merge(path, other);
  });
  if (waiting.empty()) path.when.reset();
  return path;
}

Paths Walker::forked() {
  Fork fork = *std::exchange(interpreter_.fork, std::nullopt);
  t.note_conversion("a branch of the graph");
  Paths paths{save(frame.next), save(fork.target)};
  paths[0].when = ~fork.jumps;
  paths[0].has_item = std::exchange(interpreter_.has_item, false);
  paths[1].when = fork.jumps;
  paths[1].stack = std::move(fork.stack);
  return paths;
}

// Gives a path for each alternative of a choice that has just been pushed, maybe under a null.
std::optional<Paths> Walker::split() {
  const size_t size = frame.stack.size();
  const Sym top = size == 0 ? nullptr : frame.stack[size - 1];
  const Sym choice = top == nullptr && size > 1 ? frame.stack[size - 2] : top;
  if (!is_choice(choice) || only_moves_values(frame.decoded->instructions[frame.next].opcode) ||
      std::ranges::count(choice->alternatives, nullptr) > 0) {
    return std::nullopt;
  }
  Paths paths;
  for (size_t i = 0; i < choice->alternatives.size(); ++i) {
    Path& path = paths.emplace_back(save(frame.next));
    path.when = is_alternative(choice, i);
    std::ranges::replace(path.stack, choice, choice->alternatives[i]);
    std::ranges::replace(path.locals, choice, choice->alternatives[i]);
  }
  return paths;
}

// Gives nothing while there is still just the frame's own path.
std::optional<Paths> Walker::step() {
  if (pending_result_ != nullptr) {
    frame.stack.push_back((*std::exchange(pending_result_, nullptr))());
    return std::nullopt;
  }
  if (!interpreter_.has_item) {
    frame.current = frame.next++;
    const Instruction& instruction = frame.decoded->instructions[frame.current];
    t.count_step(frame.can_be_left() && can_stop_at(instruction));
    if (t.is_dropping_generators && !only_passes_exceptions(instruction.opcode)) {
      refuse("a generator that cleans up when it is dropped");
    }
    if (const Sym result = interpreter_.execute(instruction)) {
      if (has_yielded() && t.flow.depth() > frame.scope_depth) t.refuse_in_scope("a yield");
      return just({.stack = {result}, .mode = t.mode(), .has_returned = true});
    }
    if (std::exchange(interpreter_.has_varying_test, false)) note_varying_test();
    if (interpreter_.fork) return forked();
  }
  return std::exchange(interpreter_.has_item, false) ? take_item() : std::nullopt;
}

Paths Walker::run_straight(Rank limit, const Loop* latch) {
  for (;;) {
    std::optional<Paths> paths;
    if (latch != nullptr) {
      paths = go_round(*latch);
    } else if (frame.decoded->instructions[frame.next].may_head_a_loop) {
      enter_loop();
    }
    try {
      if (!paths) paths = step();
    } catch (const Raised& raised) {
      if (!interpreter_.enter_handler(raised.exception)) throw;
    }
    if (!paths) paths = split();
    if (paths) return std::move(*paths);
    latch =
        frame.next <= frame.current ? structure().closed_by(frame.current, frame.next) : nullptr;
    if (limit != kReturned && (latch ? latch->latch : structure().rank(frame.next)) >= limit) {
      return just(save(frame.next));
    }
  }
}

Paths Walker::advance(Rank limit, const Loop* latch) {
  const auto lowest_rank = [&](const Paths& paths) {
    Rank lowest = kReturned;
    for (const Path& path : paths) lowest = std::min(lowest, rank_of(path));
    return lowest;
  };
  Paths waiting = run_straight(limit, latch);
  while (lowest_rank(waiting) < limit) {
    Path path = take_lowest(waiting);
    const auto [when, rank, loop] = std::tuple(path.when, rank_of(path), path.latch);
    load(std::move(path));
    if (!when) {
      waiting = run_straight(limit, loop);
      continue;
    }
    const Rank meeting = std::min(limit, std::max(lowest_rank(waiting), rank + 1));
    Paths reached;
    // A value exit costs less than compiling much code once for each alternative.
    const bool is_repeated =
        lowest_rank(waiting) == rank && frame.is_resumable && t.loop_depth() == 0 && !t.repetition;
    if (is_repeated) {
      const Refusal refusal{Reason::ValueExit, "a value whose type depends on a tensor's value"};
      t.repetition = {t.tensor_calls() + kMaxRepeatedCalls,
                      {refusal, t.checkpoint, t.frames.size()}};
    }
    t.branch(*when, [&, loop = loop] {
      // Further forks are left to this level, so that a chain of any length takes no more stack.
      const bool is_deep = t.scope_depth() - frame.scope_depth > kMaxBranchDepth;
      reached = is_deep ? run_straight(meeting, loop) : advance(meeting, loop);
      if (reached.empty()) throw DeadEnd();
    });
    if (is_repeated) t.repetition.reset();
    for (Path& next : reached) {
      next.when = reached.size() > 1 ? *when & *next.when : *when;
      waiting.push_back(std::move(next));
    }
  }
  if (waiting.empty()) throw DeadEnd();
  return waiting;
}

Sym Walker::run(const std::function<Sym()>& pending_result) {
  if (pending_result) pending_result_ = &pending_result;
  Paths returns = advance(kReturned);
  const Path all = take_lowest(returns);
  if (!returns.empty()) throw Unconvertible{"its branches leave torch in different modes"};
  t.set_mode(all.mode);
  return all.stack[0];
}

// Any exception but Raised leaves the frames for the recorder, or for the scope that it ends.
Sym run_top_frame(Trace& t, const std::function<Sym()>& pending_result, Sym generator) {
  Walker walker(t);
  try {
    const Sym result = walker.run(pending_result);
    if (walker.has_yielded())
      generator->frame = std::make_unique<Frame>(std::move(t.frames.back()));
    t.frames.pop_back();
    return result;
  } catch (const Raised&) {
    t.frames.pop_back();
    throw;
  }
}

}  // namespace dy2st::bytecode
