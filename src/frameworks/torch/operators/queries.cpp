// Questions about tensors and about torch's state, and the values that stand for its settings.
#include <algorithm>

#include "frame_hook/names.h"
#include "frameworks/torch/autograd/tape.h"
#include "frameworks/torch/gpu.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

Recorder fact(Size (*of)(const Tensor&)) {
  return [=](const Args& args) { return size_operand(of(args.input())); };
}

Recorder property(bool (*of)(const Tensor&)) {
  return [=](const Args& args) { return bool_operand(of(args.input())); };
}

bool is_cuda(const Tensor& x) { return x.traits.is_on_gpu && !Gpu::is_emulated(); }

// For what is the same for every tensor that compiles.
Recorder always(bool answer) {
  return [=](const Args& args) {
    args.input();
    return bool_operand(answer);
  };
}

Recorder always(Ref Library::* answer) {
  return [=](const Args& args) {
    args.input();
    return constant_operand(args.recording.library.*answer);
  };
}

// A torch.Size, or for a null `type` a tuple.
Operand sizes_operand(const Shape& sizes, const Ref& type) {
  if (std::ranges::all_of(sizes, &Size::is_constant)) {
    const Ref tuple = make_int_tuple(sizes);
    return constant_operand(type ? invoke(type, tuple) : tuple);
  }
  std::vector<Operand> items(sizes.size());
  std::ranges::transform(sizes, items.begin(), size_operand);
  return tuple_operand(std::move(items), type);
}

// The entry for `dim`, or all of them.
Operand per_dimension(const Args& args, const Shape& values, const Ref& type) {
  if (!args.has("dim")) return sizes_operand(values, type);
  require(!values.empty(), "the tensor has no dimensions");
  return size_operand(values[args.axis("dim", values.size())]);
}

Operand record_size(const Args& args) {
  return per_dimension(args, args.input().shape(), args.recording.library.size_type);
}

Operand record_stride(const Args& args) {
  return per_dimension(args, args.input().layout.strides, {});
}

Operand record_size_numel(const Args& args) {
  // It is the constant itself, or the type of one that is not constant.
  PyObject* object = args["sizes"].object.get();
  PyObject* type = args.recording.library.size_type.get();
  cover(object != nullptr && (object == type || PyObject_IsInstance(object, type) == 1),
        "the receiver is not a torch.Size");
  check_shape(args.ints("sizes"));
  return size_operand(graph::element_count(args.ints("sizes")));
}

Operand record_is_contiguous(const Args& args) {
  const Format format = args.memory_format(Format::Contiguous);
  cover(format != Format::Preserve, "the format is preserve_format");
  return bool_operand(is_contiguous(args.input().layout, format));
}

Operand record_requires_grad(const Args& args) {
  const Tensor& input = args.input();
  // One taken without grad answers for its base, which need not be what it was taken from.
  if (input.traits.requires_grad) args.recording.tape->check_view(input);
  return bool_operand(input.traits.requires_grad);
}

// A default device is a mode, which overrides everything. A caller that hands itself over is only
// called again without the mode, so it is spared the detour.
Operand is_overridden_by_mode(const Args& args) {
  const PyCodeObject* caller = args.call.caller;
  return bool_operand(args.recording.default_device && caller != nullptr &&
                      PySequence_Contains(caller->co_names, "handle_torch_function"_s) == 0);
}

Operand record_has_override(const Args& args) {
  const auto& given = args["arguments"].items;
  for (const Operand& operand : given) {
    cover(!may_override(args.recording, operand), "an argument may have a __torch_function__");
  }
  return given.empty() ? bool_operand(false) : is_overridden_by_mode(args);
}

Operand record_has_override_unary(const Args& args) {
  cover(!may_override(args.recording, args["argument"]),
        "the argument may have a __torch_function__");
  return is_overridden_by_mode(args);
}

Operand record_has_override_in_sequence(const Args& args) {
  cover(is_sequence(args["arguments"]), "the argument is not a tuple or a list");
  return record_has_override(args);
}

// Makes the real call, whose answer follows from its constant arguments and from guarded state.
Operand evaluate(const Args& args) {
  std::vector<Ref> objects;
  for (const Operand& operand : args["arguments"].items) {
    cover(operand.kind == Kind::Constant, "an argument is not a constant");
    objects.push_back(operand.object);
  }
  std::vector<PyObject*> borrowed(objects.size());
  std::ranges::transform(objects, borrowed.begin(), &Ref::get);
  Ref result = Ref::steal(
      PyObject_Vectorcall(args.call.callable, borrowed.data(), borrowed.size(), nullptr));
  if (!result) PyErr_Clear();
  require(static_cast<bool>(result), "the arguments are wrong");
  return constant_operand(std::move(result));
}

Operand record_new_size(const Args& args) {
  const auto& given = args["arguments"].items;
  if (given.size() != 1 || !is_sequence(given[0])) return evaluate(args);
  Shape sizes;
  for (const Operand& item : given[0].items) {
    cover(as_int(item).has_value(), "an item is not an int");
    sizes.push_back(*as_int(item));
  }
  return sizes_operand(sizes, args.recording.library.size_type);
}

Operand record_device(const Args& args) {
  const auto& given = args["arguments"].items;
  cover(given.empty() || !as_int(given[0]), "a bare index means the current accelerator");
  return evaluate(args);
}

Operand record_finfo(const Args& args) {
  const auto& given = args["arguments"].items;
  if (given.empty()) args.recording.pin("get_default_dtype");
  return evaluate(args);
}

Operand record_setting(const Args& args) {
  return constant_operand(args.recording.guards.pin_call(args.call.callable));
}

// Where CUDA has no driver this raises, and goes on doing so for the life of the process.
Operand record_is_capturing(const Args& args) {
  Ref::checked(PyObject_CallNoArgs(args.call.callable));
  return record_setting(args);
}

Operand record_set_grad_enabled(const Args& args) {
  args.recording.set_grad_enabled(args.flag("enabled"));
  return constant_operand(Py_None);
}

}  // namespace

Rows query_rows() {
  const std::string bare = "Tensor input", any = "Rest arguments";
  return {
      {".shape", bare, record_size},
      {".size", "Tensor input, int dim=None", record_size},
      {".stride", "Tensor input, int dim=None", record_stride},
      {".dim .ndim .ndimension", bare, fact([](const Tensor& x) { return Size(x.rank()); })},
      {"numel .nelement", bare, fact([](const Tensor& x) { return x.element_count(); })},
      {".element_size .itemsize", bare,
       fact([](const Tensor& x) { return Size(item_size(x.dtype)); })},
      {"__len__", bare, fact([](const Tensor& x) { return x.rank() == 0 ? 0 : x.shape()[0]; })},
      {".dtype", bare,
       [](const Args& a) {
         return constant_operand(a.recording.library.object_for(a.input().dtype));
       }},
      {".device", bare,
       [](const Args& a) {
         return constant_operand(a.input().traits.is_on_gpu ? a.recording.gpu().object
                                                            : a.recording.library.cpu);
       }},
      {".layout", bare, always(&Library::strided)},
      {".requires_grad", bare, record_requires_grad},
      {"is_inference", bare, property([](const Tensor& x) { return x.traits.is_inference; })},
      {"is_floating_point", bare, property([](const Tensor& x) { return is_float(x.dtype); })},
      {"is_complex", bare, property([](const Tensor& x) { return is_complex(x.dtype); })},
      {"is_conj", bare, property([](const Tensor& x) { return x.traits.is_conjugate; })},
      {"is_signed", bare,
       property([](const Tensor& x) { return !is_unsigned(x.dtype) && x.dtype != DType::Bool; })},
      {".is_contiguous", "Tensor input, *, Any memory_format=None", record_is_contiguous},
      {".is_cpu", bare, property([](const Tensor& x) { return !is_cuda(x); })},
      {".is_cuda", bare, property(is_cuda)},
      {"is_neg .is_xpu .is_mps .is_xla .is_meta .is_nested .is_sparse "
       ".is_sparse_csr .is_mkldnn .is_quantized",
       bare, always(false)},

      {"_C._has_torch_function", "Any arguments", record_has_override_in_sequence},
      {"_C._has_torch_function_unary", "Any argument", record_has_override_unary},
      {"_C._has_torch_function_variadic", any, record_has_override},
      {"_C.is_grad_enabled", "",
       [](const Args& a) { return bool_operand(a.recording.is_grad_enabled()); }},
      {"_C._set_grad_enabled", "bool enabled", record_set_grad_enabled},
      // The state probe holds the answers to these.
      {"_C._get_tracing_state _C._is_tracing _C.is_inference_mode_enabled "
       "_C._is_autocast_available "
       "_C._are_functorch_transforms_active "
       "_C._is_torch_function_mode_enabled _C._len_torch_dispatch_stack",
       any, evaluate},
      {"_C.get_default_dtype _C._get_cudnn_enabled _C._get_mkldnn_enabled "
       "_C._get_deterministic_algorithms _C._get_privateuse1_backend_name _C.get_num_threads",
       "", record_setting},
      {"_C._cuda_isCurrentStreamCapturing", "", record_is_capturing},
      // Only its first call with each name has an effect, so making it now does no harm.
      {"_C._log_api_usage_once", any, evaluate},

      {"_C.Size", any, record_new_size},
      {"Size.numel", "Ints sizes", record_size_numel},
      {"_C.iinfo promote_types", any, evaluate},
      {"_C.finfo", any, record_finfo},
      {"_C.device", any, record_device},
      {"device.__enter__ device.__exit__", "Any device, Rest arguments",
       [](const Args&) -> Operand { refuse(Reason::Break, "it switches a torch function mode"); }},
  };
}

}  // namespace dy2st::frameworks::torch
