#include "frameworks/torch/probes.h"

namespace dy2st::frameworks::torch {

StateProbe::StateProbe(const Library& library)
    : library_(library), state_(read()), obstacle_(find_obstacle()) {}

StateProbe::State StateProbe::read() const {
  return {library_.native.thread_keys(), library_.native.is_grad_enabled(),
          library_.is_function_mode_enabled.is_true(), library_.is_forward_ad_active()};
}

std::optional<std::string> StateProbe::find_obstacle() const {
  if (state_.has_function_mode) return "a torch function mode is active";
  if (state_.has_forward_ad) return "forward-mode differentiation is active";
  if (library_.native.has_extra_thread_keys()) {
    return "a torch dispatch mode, function transform or tracer is active";
  }
  return std::nullopt;
}

bool StateProbe::check(PyObject* /*object*/, void*& /*found*/, int64_t* /*readings*/) const {
  return read() == state_;
}

std::string StateProbe::describe() const {
  return obstacle_.value_or(std::string("torch's modes are unchanged, with grad ") +
                            (state_.is_grad_enabled ? "on" : "off"));
}

TensorProbe::TensorProbe(const Library& library, PyObject* tensor, guards::Source source,
                         bytecode::GuardSink& guards)
    : library_(library) {
  Description seen;
  if (!library.native.describe(tensor, seen)) return;
  // Layers of several widths are better served by a kernel for each.
  const bool is_fixed =
      reinterpret_cast<PyObject*>(Py_TYPE(tensor)) == library.parameter_type.get();
  facts_ = {seen.dtype,
            {seen.shape, seen.strides, source, is_fixed ? nullptr : &guards},
            {library.requires_grad(tensor), seen.is_inference}};
}

bool TensorProbe::check(PyObject* tensor, void*& found, int64_t* readings) const {
  Description seen;
  if (!library_.native.describe(tensor, seen)) return !facts_;
  found = seen.data;
  return facts_ && seen.dtype == facts_->dtype &&
         seen.is_inference == facts_->traits.is_inference &&
         facts_->measures.take(seen.shape, seen.strides, readings) &&
         library_.requires_grad(tensor) == facts_->traits.requires_grad;
}

std::string TensorProbe::describe() const {
  if (!facts_) return "a tensor that kernels cannot take";
  return "a tensor " + std::string(name(facts_->dtype)) + facts_->measures.describe() +
         (facts_->traits.requires_grad ? " that requires grad" : "") +
         (facts_->traits.is_inference ? " made in inference mode" : "");
}

}  // namespace dy2st::frameworks::torch
