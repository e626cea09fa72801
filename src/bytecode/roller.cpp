#include "bytecode/roller.h"

#include <algorithm>

#include "bytecode/counted.h"
#include "bytecode/numbers.h"
#include "bytecode/snapshot.h"

namespace dy2st::bytecode {
namespace {

Value truth_value(Trace& t, bool value) { return constant(t.graph, {graph::DType::Bool, value}); }

Value length_value(Value vector) { return as_value(*vector.graph, vector.shape()[0]); }

Size length_of(Trace& t, const Leaf& series) {
  return series.tensor ? t.session().length(*series.tensor) : series.value->shape()[0];
}

// Whether the innermost open loop works only on single numbers.
bool has_light_trips(const graph::Flow& flow) {
  using enum graph::Kind;
  const graph::Graph& graph = flow.graph();
  for (size_t i = index(flow.markers().back()) + 1; i < graph.size(); ++i) {
    const auto id = static_cast<graph::NodeId>(i);
    const graph::Kind kind = info(graph.op(id)).kind;
    const bool is_wide = (kind == Pointwise || kind == Compare) && !graph.shape(id).empty();
    if (is_wide || kind == Reduce || kind == Scan || kind == Product || kind == Host ||
        graph.op(id) == graph::Op::Loop)
      return false;
  }
  return true;
}

}  // namespace

Roller::Roller(Trace& trace, Walker& walker, const Loop& loop, bool can_unroll)
    : t(trace),
      walker_(walker),
      frame_(trace.frames.back()),
      loop_(loop),
      can_unroll_(can_unroll),
      counted_(frame_.next != loop.head ? counted_part(t, frame_.stack.back()) : nullptr),
      trips_(counted_ != nullptr ? counted_->left() : std::nullopt),
      start_{{}, frame_.locals, frame_.stack, frame_.next, frame_.handling, t.mode()},
      progress_(frame_.loops),
      checkpoint_(t.checkpoint),
      depth_(t.flow.depth()),
      frame_count_(t.frames.size()),
      end_count_(t.side_ends.size()),
      conversion_count_(t.conversions.size()),
      first_serial_(t.next_serial()) {
  for (const Loop::Variable& local : loop.variables) {
    Variable& variable = add(std::nullopt, frame_.locals[local.slot]);
    variable.local = local;
    variable.pattern.expect_a_change(t);
  }
  for (const Sym counter : counted_ != nullptr ? counted_->counters : Syms{}) {
    const Place position{Place::Kind::Field, counter, kPosition};
    add(position, t.load(position)).pattern.expect_a_change(t);
  }
}

Roller::Variable& Roller::add(std::optional<Place> place, Sym first) {
  Pattern pattern(place && place->kind == Place::Kind::Contents);
  pattern.widen(t, {first});
  pattern.serve_trips_from(first_serial_);
  return variables_.emplace_back(Variable{std::move(place), {}, first, std::move(pattern)});
}

void Roller::open() {
  for (Variable& variable : variables_) {
    if (variable.is_dropped) continue;
    Leaves entering = variable.pattern.flatten(t, variable.first);
    for (Leaf& leaf : entering) {
      if (leaf.form) {
        leaf.tensor = t.session().enter(leaf.tensor, *leaf.form);
      } else if (!leaf.value) {
        leaf.value = constant(t.graph, {leaf.dtype, 0});
      }
    }
    variable.carried = entering;
    // Its vectors have one length, which is carried too, by a leaf that follows all the others.
    const auto vector = std::ranges::find_if(entering, &Leaf::is_vector);
    if (vector != entering.end()) {
      variable.carried.push_back({.value = length_value(*vector->value)});
    }
  }
  t.is_converted = true;
  t.flow.open_loop();
  t.open_scope(true);
  for (Variable& variable : variables_) {
    Sym value = nullptr;
    if (!variable.is_dropped) {
      Leaves& leaves = variable.carried;
      for (auto leaf = leaves.rbegin(); leaf != leaves.rend(); ++leaf) {
        if (leaf->form) {
          leaf->tensor = t.session().carry(*leaf->tensor);
        } else {
          leaf->value = t.flow.carry(
              *leaf->value,
              leaf->is_vector ? graph::Shape{as_length(*leaves.back().value)} : graph::Shape{});
        }
      }
      std::span<const Leaf> rest = leaves;
      value = variable.pattern.rebuild(t, rest);
    }
    if (variable.place) {
      t.store(*variable.place, value);
    } else {
      frame_.locals[variable.local.slot] = value;
    }
  }
}

// Leaves in `paths` those that have left the loop.
std::optional<Path> Roller::take_latch(Paths& paths) {
  if (std::ranges::count(paths, &loop_, &Path::latch) == 0) return std::nullopt;
  Path latch = walker_.take_lowest(paths);
  if (std::ranges::count(paths, &loop_, &Path::latch) > 0 || latch.stack != start_.stack ||
      latch.handling != start_.handling || latch.mode != start_.mode) {
    throw Unjoinable{"its trips end in different states"};
  }
  return latch;
}

Sym Roller::next_value(const Variable& variable, const Path& latch) {
  return variable.place ? t.load(*variable.place) : latch.locals[variable.local.slot];
}

bool Roller::widen(const Path& latch) {
  bool is_widened = false;
  // The places that are variables already were stored first, and in order.
  const size_t known =
      std::ranges::count_if(variables_, [](const auto& v) { return v.place.has_value(); });
  for (const Change& change : std::span(t.changes()).subspan(known)) {
    Variable& variable = add(change.place, change.before);
    // A pattern with no leaves needs no other trial, unless the trip changes what it stands for.
    is_widened |= is_choice(variable.first) || change.place.kind == Place::Kind::Contents;
  }
  for (Variable& variable : variables_) {
    if (variable.is_dropped) continue;
    try {
      is_widened |= variable.pattern.widen(t, {next_value(variable, latch), variable.first});
    } catch (const Unjoinable&) {
      if (!variable.local.is_dead) throw;
      is_widened = variable.is_dropped = true;
    }
  }
  return is_widened;
}

// Lets signals and other threads be served. Where no frames can be left behind, a brief loop goes
// on to its end, and any other fails the run.
void Roller::pause(Path latch, Value again) {
  constexpr int64_t kMostTripsWithoutPause = 1 << 24;
  if (!frame_.can_be_left() && trips_ && has_light_trips(t.flow) &&
      expect(*trips_ <= kMostTripsWithoutPause))
    return;
  for (const Loop::Variable& local : loop_.variables) {
    if (local.is_dead) latch.locals[local.slot] = nullptr;
  }
  walker_.load(std::move(latch));
  // A signal's error is raised here, and CPython leaves some NOPs out of the enclosing `try`.
  for (size_t& at = frame_.current; at + 1 < frame_.decoded->instructions.size() &&
                                    frame_.decoded->instructions[at].opcode == Opcode::Nop;) {
    ++at;
  }
  t.branch(test_switches.pauses_always ? again : again & t.flow.poll(), [&] {
    try {
      if (frame_.can_be_left()) {
        t.take_side_exit({{Reason::Pause, "a long loop pauses"}, locate(t)});
      }
    } catch (const Unbuildable&) {  // NOLINT(bugprone-empty-catch): the run fails then too.
    }
    refuse("a long loop cannot pause", Reason::Raises);
  });
}

void Roller::close(const Path& latch, Value again, bool has_known_trips) {
  std::vector<Sym> last_values;
  std::vector<std::optional<Size>> lengths;
  for (Variable& variable : variables_) {
    if (variable.is_dropped) continue;
    const Sym value = next_value(variable, latch);
    const Leaves next = variable.pattern.flatten(t, value);
    for (size_t i = 0; i < next.size(); ++i) {
      const Leaf& carried = variable.carried[i];
      if (carried.form) t.session().set_next(*carried.tensor, next[i].tensor, again);
      if (next[i].value) t.flow.set_next(*carried.value, *next[i].value);
    }
    if (const auto vector = std::ranges::find_if(next, &Leaf::is_vector); vector != next.end()) {
      t.flow.set_next(*variable.carried.back().value, length_value(*vector->value));
    }
    if (!variable.place) continue;
    last_values.push_back(value);
    // A list that grows by as much in each of a known number of trips has a known length.
    std::optional<Size>& length = lengths.emplace_back();
    if (variable.place->kind == Place::Kind::Contents && value->series && has_known_trips) {
      const Size growth = length_of(t, next[0]) - length_of(t, variable.carried[0]);
      const Sym first = variable.first;
      const Size before = first->series ? t.count_of(*first->series) : first->items.size();
      if (growth.is_constant() && growth.bits() >= 0) length = before + growth * *trips_;
    }
  }
  const std::vector<Change> changes = t.close_scope();
  t.flow.close_loop(again);
  for (size_t i = 0; i < changes.size(); ++i) {
    if (lengths[i]) last_values[i]->series = t.sliced(*last_values[i]->series, 0, *lengths[i]);
    t.checkpoint = changes[i].at;
    t.store(changes[i].place, last_values[i]);
  }
  t.checkpoint = checkpoint_;
}

Syms Roller::positions() {
  Syms all;
  for (const Sym counter : counted_ != nullptr ? counted_->counters : Syms{}) {
    all.push_back(t.field(counter, kPosition, Writer::Anyone));
  }
  return all;
}

// Gives nothing if the trip showed that more has to be carried.
std::optional<Paths> Roller::try_trip() {
  trial_start_ = t.step();
  undone_before_ = t.undone_steps;
  open();
  if (counted_ != nullptr) frame_.stack.push_back(counted_->take());
  const Syms positions = this->positions();
  Paths paths = walker_.advance(loop_.latch);
  const std::optional<Path> latch = take_latch(paths);
  if (!latch) throw DeadEnd();
  if (widen(*latch)) return std::nullopt;

  const auto is_gone_through = [&](const Variable& variable) {
    return variable.place && std::ranges::count(counted_->sequences, variable.place->object,
                                                [&](Sym list) { return t.canonical(list); }) > 0;
  };
  const bool has_known_trips = trips_ && paths.empty() && positions == this->positions() &&
                               std::ranges::none_of(variables_, is_gone_through);
  Value again = latch->when.value_or(truth_value(t, true));
  frame_.current = loop_.head;
  if (counted_ != nullptr) {
    const Value more = value_of(t, counted_->has_next());
    Path& end = paths.emplace_back(*latch);
    end.when = again & ~more;
    end.stack.pop_back();
    end.next = frame_.decoded->instructions[loop_.head].arg;
    end.latch = walker_.structure().closed_by(loop_.head, end.next);
    again = again & more;
  }
  t.note_conversion(describe());
  pause(*latch, again);
  close(*latch, again, has_known_trips);
  if (counted_ != nullptr) mark_exhausted(t, *counted_, *paths.back().when);
  return paths;
}

void Roller::undo() {
  t.undone_steps = undone_before_ + t.step() - trial_start_;
  t.frames.resize(frame_count_);
  while (t.scope_depth() > depth_) t.close_scope();
  t.flow.abandon(depth_);
  for (End& end : std::span(t.side_ends).subspan(end_count_)) end = {};
  t.conversions.resize(conversion_count_);
  t.checkpoint = checkpoint_;
  walker_.load(start_);
  frame_.current = loop_.head;
  frame_.loops = progress_;
}

Paths Roller::roll() {
  struct Preference {
    Trace& trace;
    bool outer;
    ~Preference() { trace.prefers_unrolling = outer; }
  } const preference{t, std::exchange(t.prefers_unrolling, can_unroll_)};
  std::string cause = "what it carries does not settle";
  try {
    for (int trial = 0; trial < kMaxTrials; ++trial) {
      if (std::optional<Paths> exits = try_trip()) return std::move(*exits);
      undo();
    }
  } catch (const DeadEnd&) {
    const bool has_exit = t.side_ends.size() > end_count_ && t.side_ends.back().exit;
    cause = has_exit ? t.side_ends.back().exit->refusal.cause : "no trip gets to its end";
  } catch (const Raised&) {
    cause = "every trip raises";
  } catch (const Unjoinable& unjoinable) {
    cause = unjoinable.what;
  } catch (const graph::Undecided&) {
    if (!can_unroll_) throw;
    cause = "it needs a value that is known only at run time";
  } catch (const Unbuildable&) {
    if (!can_unroll_) throw;
    cause = "it has an exit while an iterator is alive";
  } catch (const LateRefusal& late) {
    if (!can_unroll_ || late.at.step <= checkpoint_.step) throw;
    cause = late.refusal.cause;
  } catch (const Refusal& refusal) {
    // One that was met before the trip's first instruction cannot be a side exit.
    const bool is_side_exit =
        t.checkpoint.step > checkpoint_.step && refusal.reason != Reason::Raises;
    if (t.is_over_budget || (is_side_exit && (!can_unroll_ || refusal.reason == Reason::Break)))
      throw;
    cause = refusal.cause;
  }
  undo();
  throw Unrollable{cause};
}

std::string Roller::describe() const {
  std::string names;
  size_t places = 0;
  for (const Variable& variable : variables_) {
    if (variable.carried.empty() || variable.is_dropped || variable.local.is_dead) continue;
    if (variable.place) {
      places += variable.place->object->counted == nullptr;
    } else {
      names +=
          ", " + text_of(PyTuple_GET_ITEM(frame_.code->co_localsplusnames, variable.local.slot));
    }
  }
  if (places > 0) names += ", " + std::to_string(places) + " in lists and objects";
  return "a loop of the graph" + (names.empty() ? "" : " that carries" + names.substr(1));
}

}  // namespace dy2st::bytecode
