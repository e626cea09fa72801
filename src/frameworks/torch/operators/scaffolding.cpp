// What torch's optimizers call around their arithmetic: the profiler's ranges, Dynamo's switches,
// and questions about accelerators. Each does nothing while its tool is idle, which is guarded.

#include "bytecode/actions.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

void demand(bool condition, const char* exception) {
  if (!condition) refuse(Reason::Break, exception);
}

// For a call whose result may serve every run.
Operand call_now(const Args& args) {
  std::vector<PyObject*> objects, names(args.call.keywords.begin(), args.call.keywords.end());
  for (const Operand& operand : args.call.args) {
    const bool is_constant = operand.kind == Kind::Constant;
    demand(is_constant || operand.source != guards::Source::None, "an argument is a new object");
    objects.push_back(is_constant ? operand.object.get()
                                  : args.recording.guards.pin_identity(operand.source));
  }
  const Ref keywords = names.empty() ? Ref() : bytecode::actions::make_tuple(names, 0);
  Ref result = Ref::steal(PyObject_Vectorcall(args.call.callable, objects.data(),
                                              objects.size() - names.size(), keywords.get()));
  if (!result) PyErr_Clear();
  demand(static_cast<bool>(result), "the call fails");
  return constant_operand(std::move(result));
}

Operand none(const Args& /*args*/) { return constant_operand(Py_None); }

void require_idle_profiler(Recording& recording) {
  const Ref query = recording.library.c_module.attr("_autograd").attr("_profiler_enabled");
  demand(recording.guards.pin_call(query.get()).get() == Py_False, "a profiler is running");
}

Operand record_set_eval_frame(const Args& args) {
  const Ref query =
      find_attribute(args.recording.library.c_module.attr("_dynamo").attr("eval_frame"),
                     "get_eval_frame_callback");
  demand(query && is_none(args["callback"]) &&
             args.recording.guards.pin_call(query.get()).get() == Py_None,
         "torch.compile is in use");
  return none(args);
}

// The object that these take cannot be built, so no exit lies between the two calls. Whatever the
// block would treat otherwise is of a tensor subclass, and so an exit.
Operand record_subclass_switch(const Args& args) {
  demand(args["self"].source == guards::Source::None, "the block has an exit in it");
  return none(args);
}

PyObject* is_current_stream_capturing(PyObject* c_module, PyObject* /*unused*/) try {
  const Ref module = Ref::borrow(c_module);
  const Ref device = invoke(module.attr("_accelerator_getDeviceIndex"));
  return invoke(invoke(module.attr("_accelerator_getStream"), device).attr("is_capturing"))
      .release();
} catch (const PythonError&) {
  return nullptr;
}

// The stream cannot be built, so any use but the next function's makes this call a break.
Operand record_current_stream(const Args& args) {
  const Ref& c_module = args.recording.library.c_module;
  const Ref current =
      args.recording.guards.pin_call(c_module.attr("_accelerator_getDeviceIndex").get());
  demand(happens(args.size("device") == PyLong_AsLong(current.get())), "it is another device's");
  return Operand{Kind::Other, c_module.attr("Stream")};
}

Operand record_stream_is_capturing(const Args& args) {
  demand(args["self"].source == guards::Source::None, "it may not be the current stream");
  static PyMethodDef definition{"is_current_stream_capturing", is_current_stream_capturing,
                                METH_NOARGS, nullptr};
  const Ref query =
      Ref::checked(PyCFunction_New(&definition, args.recording.library.c_module.get()));
  return constant_operand(args.recording.guards.pin_call(query.get()));
}

}  // namespace

Rows scaffolding_rows() {
  return {
      // With no profiler, the handle stands for nothing and closing it does nothing.
      {"torch:ops.profiler._record_function_enter_new", "str name, str args=None",
       [](const Args& a) { return require_idle_profiler(a.recording), call_now(a); }},
      {"torch:ops.profiler._record_function_exit._RecordFunction", "Any handle",
       [](const Args& a) { return require_idle_profiler(a.recording), none(a); }},
      {"_C.DisableTorchFunctionSubclass", "",
       [](const Args& a) { return Operand{Kind::Other, Ref::borrow(a.call.callable)}; }},
      {"DisableTorchFunctionSubclass.__enter__ DisableTorchFunctionSubclass.__exit__",
       "Any self, Rest arguments", record_subclass_switch},

      {"torch:_C._dynamo.eval_frame.set_eval_frame", "Any callback", record_set_eval_frame},
      // Only torch itself passes `wrapping`, for a wrapper that it makes once and keeps.
      {"torch._dynamo.decorators:disable", "Any fn, bool recursive, *, bool wrapping",
       [](const Args& a) {
         return demand(!a.flag("wrapping"), "it makes a new function"), call_now(a);
       }},

      {"_C._accelerator_getAccelerator _C._cuda_getDeviceCount "
       "torch:_C._accelerator_getDeviceIndex",
       "",
       [](const Args& a) {
         return constant_operand(a.recording.guards.pin_call(a.call.callable));
       }},
      {"torch:_C._accelerator_getStream", "int device", record_current_stream},
      {"Stream.is_capturing", "Any self", record_stream_is_capturing},
      {"torch:get_device_module", "Any device", call_now},
  };
}

}  // namespace dy2st::frameworks::torch
