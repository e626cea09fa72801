// The functions that torch.autocast calls.
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

// Where no device is given, torch means CUDA.
bool is_for_cpu(const Args& args) {
  return args.has("device_type") && args.text("device_type") == "cpu";
}

Autocast settings(const Args& args) {
  Recording& recording = args.recording;
  if (is_for_cpu(args)) return recording.autocast();
  return guard_autocast(recording.library, recording.guards, args["device_type"].object);
}

// Other devices' settings may only be set to what they are.
Recorder setter(void (*change)(Autocast&, const Args&)) {
  return [=](const Args& args) {
    const Autocast before = settings(args);
    Autocast after = before;
    change(after, args);
    if (is_for_cpu(args)) args.recording.set_autocast(after);
    cover(is_for_cpu(args) || after == before, "the device is not the CPU");
    return constant_operand(Py_None);
  };
}

Operand record_is_enabled(const Args& args) {
  if (is_for_cpu(args)) return bool_operand(args.recording.is_autocasting());
  // The state probe holds the answer.
  const Ref answer =
      Ref::steal(PyObject_CallOneArg(args.call.callable, args["device_type"].object.get()));
  if (!answer) PyErr_Clear();
  require(static_cast<bool>(answer), "the device is unknown");
  return constant_operand(answer);
}

Operand record_is_any_enabled(const Args& args) {
  if (args.recording.is_autocasting()) return bool_operand(true);
  cover(!args.recording.has_changed_autocast(), "the answer depends on other devices");
  return constant_operand(invoke(Ref::borrow(args.call.callable)));
}

Operand record_set_caching(const Args& args) {
  Autocast now = args.recording.autocast();
  now.is_caching = args.flag("enabled");
  args.recording.set_autocast(now);
  return constant_operand(Py_None);
}

template <int step>
Operand record_nesting(const Args& args) {
  Autocast now = args.recording.autocast();
  now.depth += step;
  args.recording.set_autocast(now);
  return int_operand(now.depth);
}

}  // namespace

Rows autocast_rows() {
  const std::string device = "str device_type";
  return {
      {"_C.is_autocast_enabled", device + "='cuda'", record_is_enabled},
      {"_C._is_any_autocast_enabled", "", record_is_any_enabled},
      {"_C.get_autocast_dtype", device,
       [](const Args& a) {
         return constant_operand(a.recording.library.object_for(settings(a).dtype));
       }},
      {"_C.is_autocast_cache_enabled", "",
       [](const Args& a) { return bool_operand(a.recording.autocast().is_caching); }},
      {"_C.set_autocast_enabled", device + ", bool enabled",
       setter([](Autocast& now, const Args& a) { now.is_enabled = a.flag("enabled"); })},
      {"_C.set_autocast_dtype", device + ", dtype dtype",
       setter([](Autocast& now, const Args& a) { now.dtype = a.dtype().value(); })},
      {"_C.set_autocast_cache_enabled", "bool enabled", record_set_caching},
      {"_C.autocast_increment_nesting", "", record_nesting<1>},
      {"_C.autocast_decrement_nesting", "", record_nesting<-1>},
      {"_C.clear_autocast_cache", "",
       [](const Args& a) {
         a.recording.clear_autocast_cache();
         return constant_operand(Py_None);
       }},
  };
}

}  // namespace dy2st::frameworks::torch
