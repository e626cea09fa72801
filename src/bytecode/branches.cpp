// A branch of the graph, and the ways out of one.
#include <algorithm>

#include "bytecode/joins.h"
#include "bytecode/snapshot.h"
#include "bytecode/trace.h"
#include "graph/log.h"

namespace dy2st::bytecode {
namespace {

// Whether the frame goes straight on to a `raise` that it does not catch, as while it formats the
// message.
bool is_about_to_raise(const Frame& frame) {
  const auto rest = std::span(frame.decoded->instructions).subspan(frame.current);
  const auto turn = std::ranges::find_if(rest, [](const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    return is_jump(opcode) || opcode == Opcode::Return || opcode == Opcode::Yield ||
           opcode == Opcode::Raise || opcode == Opcode::Reraise;
  });
  return turn != rest.end() && turn->opcode == Opcode::Raise && turn->handler.target < 0;
}

// An error has to be eager's own, so the run fails and CPython does the segment again.
bool runs_to_its_end(Trace& t, const std::function<void()>& body) {
  const size_t frame_count = t.frames.size();
  try {
    body();
    return true;
  } catch (const DeadEnd&) {
    return false;
  } catch (const Raised&) {  // NOLINT(bugprone-empty-catch): the check below serves both.
  } catch (const Refusal& refusal) {
    // A side exit would cost a pass, and in a frame such as __init__'s it would be a break in every
    // run. But it does keep the work of a loop, which an exception may be the usual way out of.
    const Frame* const frame = frame_count > 0 ? &t.frames[frame_count - 1] : nullptr;
    const bool is_doomed = frame != nullptr && is_about_to_raise(*frame) &&
                           (!frame->is_resumable || t.loop_depth() == 0);
    if (refusal.reason != Reason::Raises && !is_doomed) throw;
  }
  check(constant(t.graph, {graph::DType::Bool, 0}));
  return false;
}

}  // namespace

bool Trace::branch(Value condition, const std::function<void()>& body) {
  const Nesting nested(*this);
  const Checkpoint outer = checkpoint;
  if (scope_depth() == 0) before_branches_ = outer;
  const size_t frame_count = frames.size();
  const uint32_t outer_mode = mode();
  is_converted = true;
  flow.open_if(condition);
  open_scope(false);
  if (!runs_to_its_end(*this, body)) {
    frames.resize(frame_count);
    close_scope();
    flow.close_dead_end();
    checkpoint = outer;
    set_mode(outer_mode);
    return false;
  }

  // What the branch wrote is taken apart while its values are still at hand.
  std::vector<std::pair<Pattern, Leaves>> written;
  for (const Change& change : changes()) {
    const Sym after = load(change.place);
    Pattern pattern(change.place.kind == Place::Kind::Contents);
    try {
      pattern.widen(*this, {after, change.before});
    } catch (const Unjoinable& unjoinable) {
      throw LateRefusal{{Reason::ValueExit, unjoinable.what}, change.at, frames.size()};
    }
    Leaves leaves = pattern.flatten(*this, after);
    written.emplace_back(std::move(pattern), std::move(leaves));
  }
  const std::vector<Change> undone = close_scope();
  flow.close_if();
  for (size_t i = 0; i < undone.size(); ++i) {
    checkpoint = undone[i].at;  // An outer scope may yet find that it cannot merge this.
    store(undone[i].place,
          select(*this, condition, written[i].first, written[i].second, undone[i].before));
  }
  checkpoint = outer;
  return true;
}

void Trace::take_side_exit(Exit exit) {
  // A side exit cannot give the loss its node, so taking it would fail the run. Once the backward
  // pass is done, little is lost by ending at the test, as for `if loss < best: save()`.
  if (last_backward_call > 0 && loop_depth() == 0) {
    throw LateRefusal{{Reason::ValueExit, "a branch with an exit in it, after a backward pass"},
                      before_branches_,
                      frames.size()};
  }
  Escaping escaping;
  End end{.exit = std::move(exit)};
  try {
    end.recipe = make_recipe(*this, suspend(*this, *end.exit), escaping);
    forbid_cleanups(*this);
  } catch (Unbuildable& unbuildable) {
    unbuildable.side_exit = end.exit;
    throw;
  }
  size_t position = 0;
  try {
    position = session().exit(escaping);
  } catch (const Refusal& refusal) {
    throw Unconvertible{refusal.cause};
  }
  side_ends.resize(position + 1);
  side_ends[position] = std::move(end);
  throw DeadEnd();
}

void Trace::note_conversion(const std::string& outcome) {
  if (graph::is_logged("source")) conversions.push_back({locate(*this).back(), outcome});
}

}  // namespace dy2st::bytecode
