// CPython's frame struct, behind the same few functions for every version.
#pragma once

#define Py_BUILD_CORE_MODULE
#include <Python.h>

#include <internal/pycore_frame.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#endif

#include "frame_hook/ref.h"

namespace dy2st::frame_hook {

using Frame = _PyInterpreterFrame;

#if PY_MINOR_VERSION >= 14
inline PyObject* borrow(_PyStackRef slot) { return PyStackRef_AsPyObjectBorrow(slot); }
inline int stack_top(const Frame* frame) { return frame->stackpointer - frame->localsplus; }
inline void set_stack_top(Frame* frame, int top) { frame->stackpointer = frame->localsplus + top; }
inline _PyStackRef to_slot(Ref value) {
  return value ? PyStackRef_FromPyObjectSteal(value.release()) : PyStackRef_NULL;
}
inline Ref from_slot(_PyStackRef slot) {
  return PyStackRef_IsNull(slot) ? Ref() : Ref::steal(PyStackRef_AsPyObjectSteal(slot));
}
#else
inline PyObject* borrow(PyObject* slot) { return slot; }
inline int stack_top(const Frame* frame) { return frame->stacktop; }
inline void set_stack_top(Frame* frame, int top) { frame->stacktop = top; }
inline PyObject* to_slot(Ref value) { return value.release(); }
inline Ref from_slot(PyObject* slot) { return Ref::steal(slot); }
#endif

#if PY_MINOR_VERSION >= 13
inline Frame*& current_frame(PyThreadState* thread) { return thread->current_frame; }
inline auto& code_slot(Frame* frame) { return frame->f_executable; }
#else
inline Frame*& current_frame(PyThreadState* thread) { return thread->cframe->current_frame; }
inline PyObject*& code_slot(Frame* frame) { return reinterpret_cast<PyObject*&>(frame->f_code); }
#endif

#if PY_MINOR_VERSION >= 12
inline auto& function_slot(Frame* frame) { return frame->f_funcobj; }
#else
inline PyObject*& function_slot(Frame* frame) {
  return reinterpret_cast<PyObject*&>(frame->f_func);
}
#endif

// Whether evaluating a frame also pops it. Before 3.12, whoever pushed it does.
constexpr bool kEvaluationPops = PY_MINOR_VERSION >= 12;

inline PyCodeObject* code_of(Frame* frame) {
  return reinterpret_cast<PyCodeObject*>(borrow(code_slot(frame)));
}

// An unlinked frame on top of the thread's data stack, with no locals yet.
Frame* push_frame(PyThreadState* thread, Ref function, Ref code);

// Releases what the top frame holds, once it is unlinked, and pops it.
void pop_frame(PyThreadState* thread, Frame* frame);

// Each sets the frame's position. Offsets count code units.
void set_running(Frame* frame, int offset);
void set_resuming(Frame* frame, int offset);
void set_raising(Frame* frame, int offset, int end);

// Whether something outside the frame holds it, or its dict of locals.
bool is_held(Frame* frame);

}  // namespace dy2st::frame_hook
