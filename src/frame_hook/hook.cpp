#define Py_BUILD_CORE_MODULE
#include "frame_hook/hook.h"

#include <internal/pycore_frame.h>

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
  PyCodeObject* const code = frame->f_code;
  constexpr int kSuspends = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR;
  if (handler != nullptr && throwing == 0 && frame->f_locals == nullptr &&
      (code->co_flags & (kSuspends | CO_OPTIMIZED)) == CO_OPTIMIZED) {
    const StartingFrame starting{reinterpret_cast<PyObject*>(frame->f_func),
                                 code,
                                 {frame->localsplus, static_cast<size_t>(code->co_nlocalsplus)}};
    if (std::optional<Ref> result = handler(starting)) return result->release();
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

bool set_handler(Handler new_handler) {
  if (!install(new_handler != nullptr) && new_handler != nullptr) return false;
  handler = new_handler;
  return true;
}

}  // namespace dy2st::frame_hook
