#include "frameworks/torch/library.h"

#include <algorithm>
#include <utility>

namespace dy2st::frameworks::torch {

Query::Query(Ref function) : function_(std::move(function)) {
  if (PyCFunction_Check(function_.get()) && PyCFunction_GET_FLAGS(function_.get()) == METH_NOARGS) {
    direct_ = PyCFunction_GET_FUNCTION(function_.get());
  }
}

Ref Query::operator()() const {
  Ref result =
      Ref::steal(direct_ != nullptr ? direct_(PyCFunction_GET_SELF(function_.get()), nullptr)
                                    : PyObject_CallNoArgs(function_.get()));
  if (!result) PyErr_Clear();
  return result;
}

Library::Library(const Ref& torch)
    : module(torch),
      c_module(torch.attr("_C")),
      tensor_base(c_module.attr("TensorBase")),
      tensor_type(torch.attr("_tensor").attr("Tensor")),
      parameter_type(torch.attr("nn").attr("parameter").attr("Parameter")),
      size_type(c_module.attr("Size")),
      cpu(invoke(c_module.attr("device"), Ref::checked(PyUnicode_FromString("cpu")))),
      strided(torch.attr("strided")),
      is_function_mode_enabled(c_module.attr("_is_torch_function_mode_enabled")),
      count_function_modes(c_module.attr("_len_torch_function_stack")),
      get_num_threads(c_module.attr("get_num_threads")),
      // It gives what torch.empty_strided does in under half the time, by skipping the dispatcher.
      empty_strided(c_module.attr("_dynamo").attr("guards").attr("_empty_strided_cpu")),
      increment_version(c_module.attr("_increment_version")),
      set_version(c_module.attr("_autograd").attr("_unsafe_set_version_counter")),
      as_strided(tensor_base.attr("as_strided")),
      detach(tensor_base.attr("detach")),
      unsqueeze(tensor_base.attr("unsqueeze")),
      unbind(tensor_base.attr("unbind")),
      native(c_module),
      forward_ad_globals_(torch.attr("autograd").attr("forward_ad").attr("__dict__")),
      level_name_(Ref::checked(PyUnicode_InternFromString("_current_level"))),
      no_level_(make_int(-1)) {
  for (size_t i = 0; i < dtypes.size(); ++i) dtypes[i] = torch.attr(kDTypeNames[i]);
  requires_grad_ =
      reinterpret_cast<PyGetSetDescrObject*>(tensor_base.attr("requires_grad").get())->d_getset;
}

void Library::calibrate() {
  if (std::exchange(is_calibrated_, true)) return;
  const WithoutFunctionModes plainly;
  const Ref one = make_int_tuple(graph::Shape{1});
  native.calibrate(invoke(empty_strided, one, one, object_for(graph::DType::Float32)));
}

bool Library::is_plain_type(PyTypeObject* type) const {
  const auto* object = reinterpret_cast<PyObject*>(type);
  return object == tensor_type.get() || object == parameter_type.get();
}

std::optional<graph::DType> Library::dtype_named_by(PyObject* object) const {
  const auto found = std::ranges::find(dtypes, object, &Ref::get);
  if (found == dtypes.end()) return std::nullopt;
  return static_cast<graph::DType>(found - dtypes.begin());
}

bool Library::requires_grad(PyObject* tensor) const {
  const Ref answer = Ref::steal(requires_grad_->get(tensor, requires_grad_->closure));
  if (!answer) PyErr_Clear();
  return answer.get() != Py_False;
}

int Library::count_threads() const {
  const Ref count = get_num_threads();
  return count ? static_cast<int>(PyLong_AsLong(count.get())) : 1;
}

Ref Library::device_of_mode() const try {
  const Ref count = count_function_modes(), modes = imported_module("torch.utils._device");
  if (!count || !modes || PyLong_AsLong(count.get()) != 1) return {};
  const Ref mode = invoke(c_module.attr("_get_function_stack_at"), make_int(0));
  const bool sets_device =
      reinterpret_cast<PyObject*>(Py_TYPE(mode.get())) == modes.attr("DeviceContext").get();
  return sets_device ? mode.attr("device") : Ref();
} catch (const PythonError&) {
  PyErr_Clear();
  return {};
}

bool Library::is_forward_ad_active() const {
  // CPython has one object for each small integer.
  return PyDict_GetItemWithError(forward_ad_globals_.get(), level_name_.get()) != no_level_.get();
}

}  // namespace dy2st::frameworks::torch
