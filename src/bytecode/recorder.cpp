// Recording has no effects, so the way to end a segment before a refusal is to record again and
// stop short of it. All passes share one set of guards: the segment then also depends on what led
// to the refusal, and a call that would not be refused is recorded afresh.
#include "bytecode/recorder.h"

#include <algorithm>

#include "bytecode/actions.h"
#include "bytecode/mortals.h"
#include "bytecode/protocol.h"
#include "bytecode/snapshot.h"
#include "graph/log.h"

namespace dy2st::bytecode {
namespace {

using frame_hook::FrameShape;

Sym run_call(Trace& t, const Start& start) {
  Args args{.is_plain_call = true};
  for (size_t i = 1; i < start.slots.size(); ++i) args.values.push_back(t.root(i));
  for (Py_ssize_t i = 0; start.keywords != nullptr && i < PyTuple_GET_SIZE(start.keywords); ++i) {
    args.keywords.push_back(PyTuple_GET_ITEM(start.keywords, i));
  }
  return call(t, t.root(0), std::move(args));
}

Sym run_frames(Trace& t, std::span<const FrameShape> shapes, size_t first_slot) {
  const Sym code_object = t.root(first_slot + frame_hook::kCodeSlot);
  auto* const code = reinterpret_cast<PyCodeObject*>(t.identity_of(code_object));
  Frame& frame = t.push_frame({.function = t.root(first_slot + frame_hook::kFunctionSlot),
                               .code_object = code_object,
                               .code = code,
                               .decoded = &Code::of(code),
                               .is_resumable = true});
  for (size_t i = frame_hook::kFirstLocalSlot; i < shapes[0].slots; ++i) {
    const bool is_local = frame.locals.size() < static_cast<size_t>(code->co_nlocalsplus);
    (is_local ? frame.locals : frame.stack).push_back(t.root(first_slot + i));
  }
  frame.next = frame.decoded->index_at(shapes[0].next);
  if (shapes.size() == 1) return run_top_frame(t);
  frame.current = frame.next - 1;
  const Nesting nesting(t);
  return run_top_frame(
      t, [&] { return run_frames(t, shapes.subspan(1), first_slot + shapes[0].slots); });
}

std::vector<guards::Source> sources_to_hold(Trace& t, const Segment& segment) {
  std::vector<guards::Source> held;
  for (const Sym object : t.imported()) held.push_back(t.source_of(object));
  for (int end = Program::kMainEnd; end < std::ssize(segment.side_ends); ++end) {
    for (const auto& [position, source] : segment.end(end).recipe.captures) held.push_back(source);
  }
  std::ranges::sort(held);
  held.erase(std::ranges::unique(held).begin(), held.end());
  return held;
}

class Recorder {
 public:
  Recorder(const Start& start, const Options& options, const Mortals& mortals)
      : start_(start),
        options_(options),
        mortals_(mortals),
        guards_(start.slots, options.history, options.dynamism) {}

  // Throws Unconvertible or graph::Undecided only if other options would make a difference.
  Segment record() && {
    while (!runs_nothing() && !try_pass()) {
      if (stops_.sides.size() > kMaxSideExits) throw Unconvertible{"it has too many exits"};
      if (++passes_ == kMaxPasses) {
        exit_->refusal.reason = Reason::HandBack;
        stops_.main.emplace();
      }
    }
    const bool runs_kernels = segment_.program && segment_.program->has_kernels();
    if (exit_ && (runs_nothing() || (ends_compilation(exit_->refusal.reason) && !runs_kernels))) {
      // CPython may as well start where this segment does.
      exit_->frames.clear();
      segment_ = {.met_tensor = segment_.met_tensor};
    }
    segment_.main.exit = std::move(exit_);
    segment_.guards = std::move(guards_).finish();
    return std::move(segment_);
  }

 private:
  bool runs_nothing() const { return stops_.main && stops_.main->step == 0; }

  // Returns false after finding an earlier stop, or one more side exit.
  bool try_pass() {
    guards_.sizes.begin_pass();
    Trace t(guards_, options_, stops_);
    mortals_.add_to(t);
    const size_t side_exits = stops_.sides.size();
    const bool is_done = record_pass(t);
    segment_.met_tensor |= t.met_tensor;
    // The next pass comes to a side exit by the same steps, and assumes what it needs on the way.
    if (stops_.sides.size() == side_exits) guards_.sizes.keep_pass();
    return is_done;
  }

  bool record_pass(Trace& t) {
    bool has_ended = false;
    const auto last_checkpoint = [&] { return has_ended ? Checkpoint() : t.checkpoint; };
    try {
      const std::optional<Syms> results = run(t);
      has_ended = true;
      finish(t, results);
      return true;
    } catch (const LateRefusal& late) {
      t.frames.resize(late.frames);
      end_at(t, late.at, late.refusal);
    } catch (const Refusal& refusal) {
      if (t.is_converted && (has_ended || t.is_over_budget)) throw Unconvertible{refusal.cause};
      end_at(t, last_checkpoint(), refusal);
    } catch (const graph::Undecided&) {
      if (t.has_computed_from_sizes) throw;
      end_at(t, last_checkpoint(),
             {Reason::ValueExit, "Python needs a value that is known only at run time"});
    } catch (const Raised& raised) {
      end_at(t, raised.exception->born,
             {Reason::Raises, std::string("raising ") + raised.exception->type->tp_name});
    } catch (const Unbuildable& unbuildable) {
      end_before(t, unbuildable);
    } catch (const PythonError&) {
      if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw;
      PyErr_Clear();
      end_at(t, last_checkpoint(), {Reason::Break, "state that cannot be read without an error"});
    } catch (const std::exception& error) {
      if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) throw;
      const std::string cause = std::string("an error in dy2st: ") + error.what();
      if (t.is_converted || guards_.sizes.has_symbols()) throw Unconvertible{cause};
      end_at(t, {}, {Reason::HandBack, cause});
    }
    return false;
  }

  // Gives nothing if every run ends in a side exit.
  std::optional<Syms> run(Trace& t) {
    try {
      const Sym result =
          start_.frames.empty() ? run_call(t, start_) : run_frames(t, start_.frames, 0);
      exit_.reset();
      return Syms{result};
    } catch (const Stopped&) {
      return suspend(t, *exit_);
    } catch (const DeadEnd&) {
      exit_.reset();
      return std::nullopt;
    }
  }

  void finish(Trace& t, const std::optional<Syms>& results) {
    Escaping escaping;
    segment_.main.recipe = results ? make_recipe(t, *results, escaping) : Recipe();
    drop_generators(t);
    t.pin_distinctness();
    segment_.is_atomic = t.rests_on_its_reads();
    segment_.is_converted = t.is_converted;
    segment_.side_ends = std::move(t.side_ends);
    segment_.library_calls = std::move(t.library_calls);
    segment_.conversions = std::move(t.conversions);
    segment_.held = sources_to_hold(t, segment_);
    segment_.program = t.finish(escaping);
  }

  void end_at(const Trace& t, Checkpoint at, Refusal refusal) {
    // Python code would run eagerly along with the test of the value.
    if (refusal.reason == Reason::ValueExit &&
        (t.frames.empty() || !t.frames.back().is_resumable)) {
      refusal.reason = Reason::Break;
    }
    stops_.is_over_budget = t.is_over_budget;
    stop_at(at, {std::move(refusal), locate(t)});
  }

  // Makes the object's creation the exit, so that it is real from then on.
  void end_before(const Trace& t, const Unbuildable& object) {
    const std::string name = object.type->tp_name;
    const bool is_plain_loop =
        object.is_iterator && reason_to_step(object.type) == Reason::ValueExit;
    std::optional<Exit> exit = object.side_exit ? object.side_exit : exit_;
    if (!exit) {
      exit = Exit{{Reason::Break, "a " + name + " that outlives the call"}, locate(t)};
    } else if (Refusal& refusal = exit->refusal; is_plain_loop && stops_.is_over_budget) {
      refusal = {Reason::ValueExit, "a loop that is too long to unroll"};
    } else if (is_plain_loop) {
      exit->is_detour = true;
      if (object.side_exit) refusal.reason = Reason::ValueExit;  // It may never be taken.
    } else if (refusal.reason == Reason::ValueExit) {
      refusal = {Reason::Break, refusal.cause + ", while a " + name + " is alive"};
    }
    stop_at(object.born, std::move(*exit));
  }

  void stop_at(Checkpoint at, Exit exit) {
    if (!at.is_conditional) {
      exit_ = std::move(exit);
      stops_.main = at;
      return;
    }
    const std::string cause = exit.refusal.cause;
    if (!stops_.sides.try_emplace(at.location, std::move(exit)).second) throw Unconvertible{cause};
    // The steps are others from here on, so the main stop has to be found again.
    stops_.main.reset();
    exit_.reset();
    passes_ = 0;
  }

  const Start& start_;
  const Options& options_;
  const Mortals& mortals_;
  guards::Builder guards_;
  Segment segment_;
  Stops stops_;
  std::optional<Exit> exit_;  // Of the main stop.
  int passes_ = 0;            // Since the last side exit was found.
};

}  // namespace

// What fails is tried again without branches and loops, and then without symbols.
Segment record(const Start& start, Options options) {
  const Mortals mortals(start, options.framework);
  for (;;) {
    try {
      return Recorder(start, options, mortals).record();
    } catch (const graph::Undecided&) {
      options.computes_from_sizes = false;  // To hold the sizes costs compiles, but no exit.
    } catch (const Unconvertible& failure) {
      if (graph::is_logged("breaks"))
        graph::log("breaks", "not converted: " + failure.cause + "\n");
      if (options.converts()) {
        options.why_unconverted =
            "a tensor's value is needed, in code that is not converted: " + failure.cause;
      } else if (options.dynamism != guards::Dynamism::Never) {
        options.dynamism = guards::Dynamism::Never;
      } else {
        return {.main = {.exit = Exit{{Reason::HandBack, failure.cause}}}, .met_tensor = true};
      }
    }
  }
}

}  // namespace dy2st::bytecode
