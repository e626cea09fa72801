#include "frame_hook/interpreter_frame.h"  // First, for its definitions ahead of Python.h.

#include "frame_hook/hook.h"

namespace dy2st::frame_hook {
namespace {

// With a hook, each Python call takes C stack, which a deep recursion would overflow.
constexpr int kMaxNesting = 200;

Handler handler = nullptr;
thread_local int nesting = 0;

PyObject* evaluate(PyThreadState* thread, _PyInterpreterFrame* frame, int throwing);

bool install(bool on) {
  PyInterpreterState* const interpreter = PyInterpreterState_Get();
  const _PyFrameEvalFunction current = _PyInterpreterState_GetEvalFrameFunc(interpreter);
  if (current != _PyEval_EvalFrameDefault && current != evaluate) return false;
  _PyInterpreterState_SetEvalFrameFunc(interpreter, on ? evaluate : _PyEval_EvalFrameDefault);
  return true;
}

PyObject* offer(PyThreadState* thread, _PyInterpreterFrame* frame, int throwing) {
  PyCodeObject* const code = code_of(frame);
  constexpr int kSuspends = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR;
  if (handler != nullptr && throwing == 0 && frame->f_locals == nullptr &&
      (code->co_flags & (kSuspends | CO_OPTIMIZED)) == CO_OPTIMIZED) {
    if (std::optional<Ref> result = handler({code, frame})) {
      if (kEvaluationPops) pop_frame(thread, frame);
      return result->release();
    }
  }
  return _PyEval_EvalFrameDefault(thread, frame, throwing);
}

PyObject* evaluate(PyThreadState* thread, _PyInterpreterFrame* frame, int throwing) {
  if (nesting >= kMaxNesting) {
    install(false);
    PyObject* const result = _PyEval_EvalFrameDefault(thread, frame, throwing);
    install(handler != nullptr);
    return result;
  }
  ++nesting;
  PyObject* const result = offer(thread, frame, throwing);
  --nesting;
  return result;
}

}  // namespace

void StartingFrame::read_slots(std::span<PyObject*> slots) const {
  slots[kFunctionSlot] = borrow(function_slot(frame));
  slots[kCodeSlot] = borrow(code_slot(frame));
  for (int i = 0; i < code->co_nlocalsplus; ++i)
    slots[kFirstLocalSlot + i] = borrow(frame->localsplus[i]);
}

void StartingFrame::drop_arguments() const {
  for (int i = 0; i < code->co_nlocalsplus; ++i)
    from_slot(std::exchange(frame->localsplus[i], to_slot({})));
}

bool set_handler(Handler new_handler) {
  if (!install(new_handler != nullptr) && new_handler != nullptr) return false;
  handler = new_handler;
  return true;
}

}  // namespace dy2st::frame_hook
