#include "frameworks/torch/probes.h"

#include "frameworks/torch/gpu.h"

namespace dy2st::frameworks::torch {

StateProbe::StateProbe(const Library& library)
    : library_(library),
      state_(read()),
      default_device_(state_.has_function_mode ? library.device_of_mode() : Ref()),
      obstacle_(find_obstacle()) {}

StateProbe::State StateProbe::read() const {
  return {library_.native.thread_keys(), library_.native.is_grad_enabled(),
          library_.is_function_mode_enabled.is_true(), library_.is_forward_ad_active()};
}

std::optional<std::string> StateProbe::find_obstacle() const {
  if (state_.has_function_mode && !default_device_) return "a torch function mode is active";
  if (state_.has_forward_ad) return "forward-mode differentiation is active";
  if (library_.native.has_extra_thread_keys()) {
    return "a torch dispatch mode, function transform or tracer is active";
  }
  return std::nullopt;
}

bool StateProbe::check(PyObject* /*object*/, void*& /*found*/, int64_t* /*readings*/) const {
  if (read() != state_) return false;
  if (!state_.has_function_mode) return true;
  const Ref device = library_.device_of_mode();
  if (!device || !default_device_) return !device && !default_device_;
  return PyObject_RichCompareBool(device.get(), default_device_.get(), Py_EQ) == 1;
}

std::string StateProbe::describe() const {
  return obstacle_.value_or(std::string("torch's modes are unchanged, with grad ") +
                            (state_.is_grad_enabled ? "on" : "off"));
}

TensorProbe::TensorProbe(const Library& library, PyObject* tensor, guards::Source source,
                         bytecode::GuardSink& guards, bool is_under_a_mode)
    : library_(library), is_under_a_mode_(is_under_a_mode) {
  Description seen;
  if (!library.native.describe(tensor, seen)) return;
  // Layers of several widths are better served by a kernel for each.
  const bool is_fixed =
      reinterpret_cast<PyObject*>(Py_TYPE(tensor)) == library.parameter_type.get();
  facts_ = {seen.dtype,
            {seen.shape, seen.strides, source, is_fixed ? nullptr : &guards},
            {requires_grad(tensor), seen.is_inference},
            seen.gpu};
  const bool is_a_step_count =
      seen.shape.empty() && seen.dtype == DType::Float32 && !facts_->traits.requires_grad;
  facts_->traits.is_on_gpu = Gpu::is_emulated() ? !is_a_step_count : seen.gpu >= 0;
}

bool TensorProbe::requires_grad(PyObject* tensor) const {
  if (!is_under_a_mode_) return library_.requires_grad(tensor);
  const WithoutFunctionModes plainly;
  return library_.requires_grad(tensor);
}

bool TensorProbe::check(PyObject* tensor, void*& found, int64_t* readings) const {
  Description seen;
  if (!library_.native.describe(tensor, seen)) return !facts_;
  found = seen.data;
  return facts_ && seen.dtype == facts_->dtype && seen.gpu == facts_->gpu &&
         seen.is_inference == facts_->traits.is_inference &&
         facts_->measures.take(seen.shape, seen.strides, readings) &&
         requires_grad(tensor) == facts_->traits.requires_grad;
}

std::string TensorProbe::describe() const {
  if (!facts_) return "a tensor that kernels cannot take";
  return "a tensor " + std::string(name(facts_->dtype)) + facts_->measures.describe() +
         (facts_->gpu >= 0 ? " on cuda:" + std::to_string(facts_->gpu) : "") +
         (facts_->traits.requires_grad ? " that requires grad" : "") +
         (facts_->traits.is_inference ? " made in inference mode" : "");
}

}  // namespace dy2st::frameworks::torch
