#define Py_BUILD_CORE_MODULE
#include "frame_hook/frames.h"

#include <internal/pycore_frame.h>

#include <algorithm>
#include <cstring>

namespace dy2st::frame_hook {
namespace {

_PyInterpreterFrame*& current_frame() { return PyThreadState_Get()->cframe->current_frame; }

size_t words_for(PyObject* code_object) {
  const auto* code = reinterpret_cast<PyCodeObject*>(code_object);
  return FRAME_SPECIALS_SIZE + code->co_nlocalsplus + code->co_stacksize + 1;
}

// A traceback or a debugger still holds the frame object, which must now own the frame's data.
void move_into_object(_PyInterpreterFrame* frame, PyFrameObject* object) {
  PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  object->f_back = PyFrame_GetBack(object);
  PyErr_Restore(type, value, traceback);

  auto* const copy = reinterpret_cast<_PyInterpreterFrame*>(object->_f_frame_data);
  std::memcpy(copy, frame,
              offsetof(_PyInterpreterFrame, localsplus) + frame->stacktop * sizeof(PyObject*));
  copy->owner = FRAME_OWNED_BY_FRAME_OBJECT;
  copy->previous = nullptr;
  object->f_frame = copy;
  if (PyObject_GC_IsTracked(reinterpret_cast<PyObject*>(object)) == 0) PyObject_GC_Track(object);
}

// Releases what an unlinked frame holds.
void clear(_PyInterpreterFrame* frame) {
  if (PyFrameObject* const object = std::exchange(frame->frame_obj, nullptr)) {
    const Ref held = Ref::steal(reinterpret_cast<PyObject*>(object));
    if (Py_REFCNT(object) > 1) return move_into_object(frame, object);
  }
  for (PyObject* value : std::span(frame->localsplus, frame->stacktop)) Ref::steal(value);
  Ref::steal(frame->f_locals);
  Ref::steal(reinterpret_cast<PyObject*>(frame->f_func));
  Ref::steal(reinterpret_cast<PyObject*>(frame->f_code));
}

}  // namespace

RealFrames::RealFrames(std::span<const FrameShape> shapes, std::span<Ref> slots) : shapes_(shapes) {
  size_t words = 0, first = 0;
  for (const FrameShape& shape : shapes) {
    words += words_for(slots[first + kCodeSlot].get());
    first += shape.slots;
  }
  memory_ = std::make_unique_for_overwrite<PyObject*[]>(words);
  frames_.reserve(shapes.size());

  PyObject** place = memory_.get();
  for (const FrameShape& shape : shapes) {
    auto* const frame = reinterpret_cast<_PyInterpreterFrame*>(place);
    place += words_for(slots[kCodeSlot].get());
    auto* const function = reinterpret_cast<PyFunctionObject*>(slots[kFunctionSlot].release());
    _PyFrame_InitializeSpecials(frame, function, nullptr, shape.slots - kFirstLocalSlot);
    // The function may have been given other code since this call began.
    Py_SETREF(frame->f_code, reinterpret_cast<PyCodeObject*>(slots[kCodeSlot].release()));
    frame->prev_instr = _PyCode_CODE(frame->f_code) + shape.current;
    for (int i = 0; i < frame->stacktop; ++i) {
      frame->localsplus[i] = slots[kFirstLocalSlot + i].release();
    }
    frame->previous = std::exchange(current_frame(), frame);
    frames_.push_back(frame);
    slots = slots.subspan(shape.slots);
  }
}

RealFrames::~RealFrames() {
  while (!frames_.empty()) pop();
}

void RealFrames::pop() {
  _PyInterpreterFrame* const frame = frames_.back();
  frames_.pop_back();
  current_frame() = frame->previous;
  clear(frame);
}

bool RealFrames::are_held() const {
  return std::ranges::any_of(frames_, [](const auto* frame) {
    return frame->f_locals != nullptr ||
           (frame->frame_obj != nullptr && Py_REFCNT(frame->frame_obj) > 1);
  });
}

void RealFrames::take_back(std::span<Ref> slots) {
  for (_PyInterpreterFrame* frame : frames_) {
    slots[kFunctionSlot] = Ref::borrow(reinterpret_cast<PyObject*>(frame->f_func));
    slots[kCodeSlot] = Ref::borrow(reinterpret_cast<PyObject*>(frame->f_code));
    const int count = std::exchange(frame->stacktop, 0);
    for (int i = 0; i < count; ++i) slots[kFirstLocalSlot + i] = Ref::steal(frame->localsplus[i]);
    slots = slots.subspan(kFirstLocalSlot + count);
  }
  while (!frames_.empty()) pop();
}

Ref RealFrames::finish(std::span<Ref> values, int next) {
  Ref result;
  while (!frames_.empty()) {
    _PyInterpreterFrame* const frame = frames_.back();
    const bool throwing = PyErr_Occurred() != nullptr;
    if (!throwing) {
      for (Ref& value : values) _PyFrame_StackPush(frame, value.release());
      frame->prev_instr = _PyCode_CODE(frame->f_code) + next - 1;
    }
    current_frame() = frame->previous;  // The interpreter links the frame itself.
    result = Ref::steal(_PyEval_EvalFrameDefault(PyThreadState_Get(), frame, throwing));
    pop();
    values = {&result, 1};
    if (!frames_.empty()) next = shapes_[frames_.size() - 1].next;
  }
  return result;
}

}  // namespace dy2st::frame_hook
