#include "frameworks/torch/probes.h"

#include <algorithm>

namespace dy2st::frameworks::torch {
namespace {

std::optional<DType> dtype_of(DLDataType type) {
  if (type.code == kDLFloat && type.bits == 32) return DType::Float32;
  if (type.code == kDLFloat && type.bits == 64) return DType::Float64;
  if (type.code == kDLInt && type.bits == 64) return DType::Int64;
  if (type.code == kDLInt && type.bits == 32) return DType::Int32;
  if (type.code == kDLBool) return DType::Bool;
  return std::nullopt;
}

struct Sighting {
  DLTensor description;
  DType dtype;
  bool is_inference;
};

// Returns false for a tensor that kernels cannot take.
bool inspect(const Library& library, PyObject* tensor, Sighting& seen) {
  const uint64_t keys = library.keys.of_tensor(tensor);
  seen.is_inference = keys == library.inference_keys;
  if (keys != library.plain_keys && !seen.is_inference) return false;
  if (!library.describe(tensor, seen.description)) return false;
  const DLTensor& description = seen.description;
  const std::optional<DType> dtype = dtype_of(description.dtype);
  if (!dtype) return false;
  seen.dtype = *dtype;
  // A storage can be freed from under its tensors.
  return description.data != nullptr ||
         graph::element_count(std::span(description.shape, description.ndim)) == 0;
}

std::string list_text(const Shape& values) {
  std::string text;
  for (Size value : values) text += (text.empty() ? "" : ",") + std::to_string(value);
  return "[" + text + "]";
}

}  // namespace

StateProbe::StateProbe(const Library& library)
    : library_(library), state_(read()), obstacle_(find_obstacle()) {}

StateProbe::State StateProbe::read() const {
  return {library_.keys.of_thread(), library_.is_grad_enabled.is_true(),
          library_.is_function_mode_enabled.is_true(), library_.is_forward_ad_active()};
}

std::optional<std::string> StateProbe::find_obstacle() const {
  if (state_.has_function_mode) return "a torch function mode is active";
  if (state_.has_forward_ad) return "forward-mode differentiation is active";
  if ((library_.keys.included() & ~library_.keys.named({"BackendSelect", "ADInplaceOrView"})) !=
      0) {
    return "a torch dispatch mode, function transform or tracer is active";
  }
  const Ref is_autocast =
      invoke(library_.c_module.attr("is_autocast_enabled"), library_.cpu.attr("type"));
  if (is_autocast.get() == Py_True) return "autocast is active";
  return std::nullopt;
}

bool StateProbe::check(PyObject* /*object*/, void*& /*found*/) const { return read() == state_; }

std::string StateProbe::describe() const {
  return obstacle_.value_or(std::string("torch's modes are unchanged, with grad ") +
                            (state_.is_grad_enabled ? "on" : "off"));
}

TensorProbe::TensorProbe(const Library& library, PyObject* tensor) : library_(library) {
  Sighting seen;
  if (!inspect(library, tensor, seen)) return;
  const DLTensor& description = seen.description;
  facts_ = {seen.dtype,
            {description.shape, description.shape + description.ndim},
            {description.strides, description.strides + description.ndim},
            library.requires_grad(tensor),
            seen.is_inference};
}

bool TensorProbe::check(PyObject* tensor, void*& found) const {
  Sighting seen;
  if (!inspect(library_, tensor, seen)) return !facts_;
  const DLTensor& description = seen.description;
  if (!facts_ || seen.dtype != facts_->dtype || seen.is_inference != facts_->is_inference ||
      description.ndim != std::ssize(facts_->shape)) {
    return false;
  }
  for (int axis = 0; axis < description.ndim; ++axis) {
    if (description.shape[axis] != facts_->shape[axis]) return false;
    if (description.strides[axis] != facts_->strides[axis]) return false;
  }
  found = first_element(description);
  return library_.requires_grad(tensor) == facts_->requires_grad;
}

std::string TensorProbe::describe() const {
  if (!facts_) return "a tensor that kernels cannot take";
  return "a tensor " + std::string(name(facts_->dtype)) + list_text(facts_->shape) +
         " with strides " + list_text(facts_->strides) +
         (facts_->requires_grad ? " that requires grad" : "") +
         (facts_->is_inference ? " made in inference mode" : "");
}

}  // namespace dy2st::frameworks::torch
