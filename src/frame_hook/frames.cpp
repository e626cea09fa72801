#include "frame_hook/interpreter_frame.h"  // First, for its definitions ahead of Python.h.

#include "frame_hook/frames.h"
#include "frame_hook/internals.h"
#include "frame_hook/shutdown.h"

namespace dy2st::frame_hook {
namespace {

// To a tracer, raising in a frame from outside looks like a call of it. This stands in for the
// tracer until that event has passed.
thread_local Py_tracefunc hidden_tracer = nullptr;

int skip_one_call(PyObject* object, PyFrameObject* frame, int event, PyObject* argument) {
  PyThreadState_Get()->c_tracefunc = hidden_tracer;
  return event == PyTrace_CALL ? 0 : hidden_tracer(object, frame, event, argument);
}

void push_values(Frame* frame, std::span<Ref> values) {
  int top = stack_top(frame);
  for (Ref& value : values) frame->localsplus[top++] = to_slot(std::move(value));
  set_stack_top(frame, top);
}

}  // namespace

RealFrames::RealFrames(std::span<const FrameShape> shapes, std::span<Ref> slots)
    : thread_(PyThreadState_Get()), shapes_(shapes) {
  try {
    for (const FrameShape& shape : shapes) {
      Frame* const frame =
          push_frame(thread_, std::move(slots[kFunctionSlot]), std::move(slots[kCodeSlot]));
      set_running(frame, shape.current);
      push_values(frame, slots.subspan(kFirstLocalSlot, shape.slots - kFirstLocalSlot));
      frame->previous = std::exchange(current_frame(thread_), frame);
      ++count_;
      --calls_left(thread_);
      slots = slots.subspan(shape.slots);
    }
  } catch (const std::bad_alloc&) {
    pop_all();
    throw;
  }
}

RealFrames::~RealFrames() { pop_all(); }

Frame* RealFrames::unlink() {
  --count_;
  ++calls_left(thread_);
  return std::exchange(current_frame(thread_), current_frame(thread_)->previous);
}

void RealFrames::pop_all() {
  while (count_ != 0) pop_frame(thread_, unlink());
}

RealFrames::Attention RealFrames::attention() const {
  Attention most = Attention::None;
  Frame* frame = current_frame(thread_);
  for (size_t i = 0; i < count_; ++i, frame = frame->previous) {
    if (is_held(frame)) return Attention::Held;
    if (frame->frame_obj != nullptr) most = Attention::Seen;
  }
  return most;
}

void RealFrames::take_back(std::span<Ref> slots) {
  while (count_ != 0) {
    Frame* const frame = unlink();
    const std::span<Ref> own = slots.last(shapes_[count_].slots);
    own[kFunctionSlot] = Ref::borrow(borrow(function_slot(frame)));
    own[kCodeSlot] = Ref::borrow(borrow(code_slot(frame)));
    for (int i = 0; i < stack_top(frame); ++i)
      own[kFirstLocalSlot + i] = from_slot(frame->localsplus[i]);
    set_stack_top(frame, 0);
    pop_frame(thread_, frame);
    slots = slots.first(slots.size() - own.size());
  }
}

Ref RealFrames::finish_innermost(std::span<Ref> values, int next) {
  Frame* const frame = unlink();  // The interpreter links it again.
  const bool throwing = PyErr_Occurred() != nullptr;
  if (throwing) {
    set_raising(frame, shapes_[count_].current, shapes_[count_].next);
    if (thread_->c_tracefunc != nullptr && thread_->c_tracefunc != skip_one_call)
      hidden_tracer = std::exchange(thread_->c_tracefunc, skip_one_call);
  } else {
    push_values(frame, values);
    set_resuming(frame, next);
  }
  Ref result = Ref::steal(
      may_wait_for_gil([&] { return _PyEval_EvalFrameDefault(thread_, frame, throwing); }));
  if (!kEvaluationPops) pop_frame(thread_, frame);
  return result;
}

Ref RealFrames::finish(std::span<Ref> values, int next) {
  Ref result = finish_innermost(values, next);
  while (count_ != 0) result = finish_innermost({&result, 1}, shapes_[count_ - 1].next);
  return result;
}

}  // namespace dy2st::frame_hook
