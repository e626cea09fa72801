#include "bytecode/trace.h"

#include <algorithm>
#include <set>

#include "bytecode/limits.h"

namespace dy2st::bytecode {

Sym Args::keyword(PyObject* name) const {
  for (size_t i = 0; i < keywords.size(); ++i) {
    if (PyUnicode_Compare(keywords[i], name) == 0) return values[count() + i];
  }
  return nullptr;
}

Args Args::with_first(Sym first) const {
  Args more{{}, keywords, is_plain_call};
  more.values.reserve(values.size() + 1);
  more.values.push_back(first);
  more.values.insert(more.values.end(), values.begin(), values.end());
  return more;
}

Args Args::without_first() const {
  return {{values.begin() + 1, values.end()}, keywords, is_plain_call};
}

Trace::Trace(guards::Builder& guards, const Options& options, Stops& stops)
    : Heap(guards, options.framework), options(options), stops(stops) {
  graph::Symbols::current()->check_in_plan = [this](graph::Fact fact) {
    check(as_value(graph, fact));
  };
}

Trace::~Trace() { graph::Symbols::current()->check_in_plan = nullptr; }

Frame& Trace::push_frame(Frame frame) {
  frame.location = guards::mix(location(), reinterpret_cast<uintptr_t>(frame.code));
  frame.scope_depth = scope_depth();
  if (frame.scope_depth >= kMaxLateRecursion) {
    std::set<size_t> depths;
    for (const Frame& caller : frames) {
      if (caller.code == frame.code) depths.insert(caller.scope_depth);
    }
    if (depths.size() >= kMaxLateRecursion)
      throw Unconvertible{"a tensor's value ends a recursion"};
  }
  return frames.emplace_back(std::move(frame));
}

size_t Trace::location() const {
  if (frames.empty()) return 0;
  return guards::mix(guards::mix(frames.back().location, frames.back().current), loop_depth());
}

bool Trace::is_in_a_frame(Sym object) const {
  const auto is_it = [&](Sym slot) {
    return slot != nullptr && slot->real.get() == object->real.get();
  };
  return std::ranges::any_of(frames, [&](const Frame& frame) {
    return is_it(frame.function) || std::ranges::any_of(frame.locals, is_it) ||
           std::ranges::any_of(frame.stack, is_it);
  });
}

void Trace::count_step(bool is_resumable) {
  const Checkpoint here{++step_, is_resumable ? location() : 0, scope_depth() > 0};
  if (stops.main && step_ == stops.main->step) {
    if (here.location != stops.main->location || here.is_conditional) {
      throw graph::InternalError("a pass did not repeat the one before");
    }
    throw Stopped();
  }
  if (here.is_conditional && ++stops.steps_in_scopes > kMaxStepsInScopes) {
    throw Unconvertible{"its branches and loops take too long to record"};
  }
  if (is_resumable && here.is_conditional) {
    const auto exit = stops.sides.find(here.location);
    if (exit != stops.sides.end()) take_side_exit(exit->second);
  }
  for (const Sym mortal : mortals) {
    // The segment would keep it alive to its own end.
    if (is_resumable && !is_in_a_frame(mortal))
      refuse(std::string("the end of a ") + type_of(mortal)->tp_name);
  }
  if (is_resumable) checkpoint = here;
  if (step_ == test_switches.exit_step) refuse("a forced exit", test_switches.exit_reason);
  if (options.needs_tensors && !met_tensor && step_ > kMaxStepsWithoutTensors) {
    refuse("it works on no tensor", Reason::HandBack);
  }
  if (step_ > kMaxSteps || words_made > kMaxWordsMade || tensor_calls_ > kMaxTensorCalls) {
    is_over_budget = true;
    refuse("the trace is too long", Reason::HandBack);
  }
}

}  // namespace dy2st::bytecode
