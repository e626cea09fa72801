// Recording has no effects, so the way to end a segment before a refusal is to record again and
// stop short of it. All passes share one set of guards: the segment then also depends on what led
// to the refusal, and a call that would not be refused is recorded afresh.
#include "bytecode/recorder.h"

#include <algorithm>

#include "bytecode/actions.h"
#include "bytecode/mortals.h"
#include "bytecode/protocol.h"
#include "bytecode/snapshot.h"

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
  Frame& frame =
      t.frames.emplace_back(Frame{.function = t.root(first_slot + frame_hook::kFunctionSlot),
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

// Describes the frames of a stopped trace in `exit`, and returns their slots.
Syms suspend(const Trace& t, Exit& exit) {
  Syms slots;
  for (const Frame& frame : t.frames) {
    const size_t first = slots.size();
    slots.insert(slots.end(), {frame.function, frame.code_object});
    slots.insert(slots.end(), frame.locals.begin(), frame.locals.end());
    slots.insert(slots.end(), frame.stack.begin(), frame.stack.end());
    exit.instruction = frame.decoded->instructions[frame.current];
    const int next = &frame == &t.frames.back() ? exit.instruction.start : exit.instruction.end;
    exit.frames.push_back({exit.instruction.offset, next, slots.size() - first});
  }
  return slots;
}

std::vector<Location> locate(const Trace& t) {
  std::vector<Location> stack;
  for (const Frame& frame : t.frames) {
    const int offset = frame.decoded->instructions[frame.current].offset;
    stack.push_back({text_of(frame.code->co_filename), text_of(frame.code->co_qualname),
                     PyCode_Addr2Line(frame.code, 2 * offset)});
  }
  return stack;
}

class Recorder {
 public:
  Recorder(const Start& start, const Options& options)
      : start_(start),
        options_(options),
        mortals_(start, options.framework),
        guards_(start.slots) {}

  Segment record() && {
    for (int passes = 1; stop_ != 0 && !try_pass(); ++passes) {
      if (passes < kMaxPasses) continue;
      segment_.exit->refusal.reason = Reason::HandBack;
      stop_ = 0;
    }
    const bool runs_kernels = segment_.program && segment_.program->has_kernels();
    if (segment_.exit &&
        (stop_ == 0 || (ends_compilation(segment_.exit->refusal.reason) && !runs_kernels))) {
      // CPython may as well start where this segment does.
      segment_.exit->frames.clear();
      segment_.program = nullptr;
      segment_.recipe = {};
    }
    segment_.guards = std::move(guards_).finish();
    return std::move(segment_);
  }

 private:
  // Returns false after moving the stop to an earlier step.
  bool try_pass() {
    Trace t(guards_, options_, stop_);
    mortals_.add_to(t);
    bool has_ended = false;
    try {
      const Syms results = run(t);
      has_ended = true;
      std::vector<TensorId> escaping;
      segment_.recipe = make_recipe(t, results, escaping);
      t.pin_distinctness();
      segment_.is_atomic = std::ranges::any_of(t.effects, [](const Effect& effect) {
        return effect.action != actions::append && effect.action != actions::call;
      });
      segment_.program = t.finish(escaping);
      stop_ = Trace::kNever;
    } catch (const Refusal& refusal) {
      end_at(t, has_ended ? 0 : t.checkpoint, refusal);
    } catch (const Raised& raised) {
      end_at(t, raised.exception->born,
             {Reason::Raises, std::string("raising ") + raised.exception->type->tp_name});
    } catch (const Unbuildable& unbuildable) {
      end_before(t, *unbuildable.object);
    } catch (const PythonError&) {
      if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw;
      PyErr_Clear();
      end_at(t, has_ended ? 0 : t.checkpoint,
             {Reason::Break, "state that cannot be read without an error"});
    } catch (const std::logic_error& error) {
      end_at(t, 0, {Reason::HandBack, std::string("an error in dy2st: ") + error.what()});
    }
    segment_.met_tensor |= t.met_tensor;
    return stop_ == Trace::kNever;
  }

  Syms run(Trace& t) {
    try {
      const Sym result =
          start_.frames.empty() ? run_call(t, start_) : run_frames(t, start_.frames, 0);
      segment_.exit.reset();
      return {result};
    } catch (const Stopped&) {
      segment_.exit->frames.clear();
      return suspend(t, *segment_.exit);
    }
  }

  void end_at(const Trace& t, Step step, Refusal refusal) {
    // Python code would run eagerly along with the test of the value.
    if (refusal.reason == Reason::ValueExit &&
        (t.frames.empty() || !t.frames.back().is_resumable)) {
      refusal.reason = Reason::Break;
    }
    segment_.exit = Exit{std::move(refusal), locate(t)};
    is_over_budget_ = t.is_over_budget;
    stop_ = step;
  }

  // Makes the object's creation the exit, so that it is real from then on.
  void end_before(const Trace& t, const Object& object) {
    const std::string name = object.type->tp_name;
    const bool is_plain_loop = object.next && reason_to_step(object.type) == Reason::ValueExit;
    if (!segment_.exit) {
      segment_.exit = Exit{{Reason::Break, "a " + name + " that outlives the call"}, locate(t)};
    } else if (Refusal& refusal = segment_.exit->refusal; is_plain_loop && is_over_budget_) {
      refusal = {Reason::ValueExit, "a loop that is too long to unroll"};
    } else if (is_plain_loop) {
      segment_.exit->is_detour = true;
    } else if (refusal.reason == Reason::ValueExit) {
      refusal = {Reason::Break, refusal.cause + ", while a " + name + " is alive"};
    }
    stop_ = object.born;
  }

  const Start& start_;
  const Options& options_;
  const Mortals mortals_;
  guards::Builder guards_;
  Segment segment_;
  Step stop_ = Trace::kNever;
  bool is_over_budget_ = false;
};

}  // namespace

Segment record(const Start& start, const Options& options) {
  return Recorder(start, options).record();
}

}  // namespace dy2st::bytecode
