#include "frame_hook/interpreter_frame.h"

#include <algorithm>
#include <cstring>
#include <new>

#if PY_MINOR_VERSION >= 13
extern "C" void _PyEval_FrameClearAndPop(PyThreadState*, _PyInterpreterFrame*);  // NOLINT
#endif

namespace dy2st::frame_hook {
namespace {

constexpr size_t kHeaderWords = offsetof(Frame, localsplus) / sizeof(PyObject*);
constexpr size_t kChunkBytes = 16 << 10;

PyObjectArenaAllocator chunk_allocator() {
  PyObjectArenaAllocator allocator;
  PyObject_GetArenaAllocator(&allocator);
  return allocator;
}

void add_chunk(PyThreadState* thread, size_t words) {
  const size_t bytes = kChunkBytes * (1 + (words + 1000) * sizeof(PyObject*) / kChunkBytes);
  const PyObjectArenaAllocator allocator = chunk_allocator();
  auto* const chunk = static_cast<_PyStackChunk*>(allocator.alloc(allocator.ctx, bytes));
  if (chunk == nullptr) throw std::bad_alloc();
  _PyStackChunk* const previous = std::exchange(thread->datastack_chunk, chunk);
  if (previous != nullptr) previous->top = thread->datastack_top - previous->data;
  chunk->previous = previous;
  chunk->size = bytes;
  chunk->top = 0;
  // A chunk is freed with the frame at its very start, and the first chunk never is.
  thread->datastack_top = chunk->data + (previous == nullptr ? 1 : 0);
  thread->datastack_limit = reinterpret_cast<PyObject**>(reinterpret_cast<char*>(chunk) + bytes);
}

void set_position(Frame* frame, int offset) {
#if PY_MINOR_VERSION >= 13
  frame->instr_ptr = _PyCode_CODE(code_of(frame)) + offset;
#else
  frame->prev_instr = _PyCode_CODE(code_of(frame)) + offset;
#endif
}

#if PY_MINOR_VERSION < 13

// A traceback or a debugger still holds the frame object, which must now own the frame's data.
void move_into_object(Frame* frame, PyFrameObject* object) {
  PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  object->f_back = PyFrame_GetBack(object);
  PyErr_Restore(type, value, traceback);

  auto* const copy = reinterpret_cast<Frame*>(object->_f_frame_data);
  std::memcpy(copy, frame, (kHeaderWords + frame->stacktop) * sizeof(PyObject*));
  copy->owner = FRAME_OWNED_BY_FRAME_OBJECT;
  copy->previous = nullptr;
  object->f_frame = copy;
  if (PyObject_GC_IsTracked(reinterpret_cast<PyObject*>(object)) == 0) PyObject_GC_Track(object);
}

void clear(Frame* frame) {
  if (PyFrameObject* const object = std::exchange(frame->frame_obj, nullptr)) {
    const Ref held = Ref::steal(reinterpret_cast<PyObject*>(object));
    if (Py_REFCNT(object) > 1) return move_into_object(frame, object);
  }
  std::for_each_n(frame->localsplus, frame->stacktop, from_slot);
  for (PyObject* special : {frame->f_locals, function_slot(frame), code_slot(frame)})
    from_slot(special);
}

#endif

}  // namespace

Frame* push_frame(PyThreadState* thread, Ref function, Ref code_object) {
  const auto* code = reinterpret_cast<PyCodeObject*>(code_object.get());
  const size_t words = kHeaderWords + code->co_nlocalsplus + code->co_stacksize;
  if (thread->datastack_limit - thread->datastack_top <= static_cast<ptrdiff_t>(words)) {
    add_chunk(thread, words);
  }
  auto* const frame = reinterpret_cast<Frame*>(thread->datastack_top);
  thread->datastack_top += words;

  std::memset(static_cast<void*>(frame), 0, offsetof(Frame, localsplus));
  static_assert(FRAME_OWNED_BY_THREAD == 0);
  const auto* scopes = reinterpret_cast<PyFunctionObject*>(function.get());
  frame->f_globals = scopes->func_globals;
  frame->f_builtins = scopes->func_builtins;
  // Such code is a module's, whose locals are its globals.
  if ((code->co_flags & CO_OPTIMIZED) == 0)
    frame->f_locals = Ref::borrow(frame->f_globals).release();
  function_slot(frame) = to_slot(std::move(function));
  code_slot(frame) = to_slot(std::move(code_object));
  set_stack_top(frame, 0);
  return frame;
}

void pop_frame(PyThreadState* thread, Frame* frame) {
#if PY_MINOR_VERSION >= 13
  _PyEval_FrameClearAndPop(thread, frame);
#else
  clear(frame);
  thread->datastack_top = reinterpret_cast<PyObject**>(frame);
  _PyStackChunk* const chunk = thread->datastack_chunk;
  if (thread->datastack_top != chunk->data) return;
  _PyStackChunk* const previous = thread->datastack_chunk = chunk->previous;
  thread->datastack_top = previous->data + previous->top;
  thread->datastack_limit =
      reinterpret_cast<PyObject**>(reinterpret_cast<char*>(previous) + previous->size);
  const PyObjectArenaAllocator allocator = chunk_allocator();
  allocator.free(allocator.ctx, chunk, chunk->size);
#endif
}

void set_running(Frame* frame, int offset) { set_position(frame, offset); }

void set_resuming(Frame* frame, int offset) {
  set_position(frame, offset - (PY_MINOR_VERSION < 13));
}

// From 3.13, the handler is looked up one unit before the position that the traceback gets. An
// inline cache has its instruction's source position. An instruction with none follows the loads
// of its operands, which have the same handler.
void set_raising(Frame* frame, int offset, int end) {
  set_position(frame, offset + (PY_MINOR_VERSION >= 13 && end > offset + 1));
}

bool is_held(Frame* frame) {
  const PyFrameObject* const object = frame->frame_obj;
#if PY_MINOR_VERSION >= 13
  if (object != nullptr && (object->f_extra_locals != nullptr || object->f_locals_cache != nullptr))
    return true;
#endif
  return (frame->f_locals != nullptr && frame->f_locals != frame->f_globals) ||
         (object != nullptr && (Py_REFCNT(frame->frame_obj) > 1 || object->f_trace != nullptr));
}

}  // namespace dy2st::frame_hook
