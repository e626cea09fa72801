#include "frameworks/torch/probes.h"

#include <algorithm>
#include <ranges>

#include "frameworks/memory.h"

namespace dy2st::frameworks::torch {
namespace {

std::string list_text(const Shape& values) {
  std::string text;
  for (Size value : values) text += (text.empty() ? "" : ",") + graph::print(value);
  return "[" + text + "]";
}

// From the innermost axis out, a stride is expected to stay the product that it is now.
std::vector<guards::Measure> measure_strides(const Shape& shape, std::span<const int64_t> strides,
                                             guards::Source source, bytecode::GuardSink& guards) {
  std::vector<guards::Measure> measures(strides.size());
  const Axes order = likely_order({strides.begin(), strides.end()});
  Shape products{1};
  for (size_t axis : std::views::reverse(order)) {
    const int64_t now = strides[axis];
    const auto found = std::ranges::find(products.rbegin(), products.rend(), now, &Size::hint);
    const auto expected = now == 0                   ? std::optional<Size>(0)
                          : found != products.rend() ? std::optional(*found)
                                                     : std::nullopt;
    measures[axis] = guards.stride(source, axis, now, expected);
    if (shape[axis].hint() > 1) products.push_back(measures[axis].size * shape[axis]);
  }
  return measures;
}

bool take_measures(std::span<const int64_t> seen, std::span<const guards::Measure> measures,
                   int64_t* readings) {
  for (size_t axis = 0; axis < measures.size(); ++axis) {
    if (measures[axis].reading >= 0) {
      readings[measures[axis].reading] = seen[axis];
    } else if (seen[axis] != measures[axis].size.bits()) {
      return false;
    }
  }
  return true;
}

}  // namespace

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
  const Ref is_autocast =
      invoke(library_.c_module.attr("is_autocast_enabled"), library_.cpu.attr("type"));
  if (is_autocast.get() == Py_True) return "autocast is active";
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
  facts_ = {seen.dtype, {}, {}, library.requires_grad(tensor), seen.is_inference};
  // Layers of several widths are better served by a kernel for each.
  const bool is_fixed =
      reinterpret_cast<PyObject*>(Py_TYPE(tensor)) == library.parameter_type.get();
  for (size_t axis = 0; axis < seen.shape.size(); ++axis) {
    const int64_t now = seen.shape[axis];
    sizes_.push_back(is_fixed ? guards::Measure{now} : guards.size(source, axis, now));
    facts_->shape.push_back(sizes_.back().size);
    strides_.push_back({seen.strides[axis]});
  }
  if (!is_fixed) strides_ = measure_strides(facts_->shape, seen.strides, source, guards);
  for (const guards::Measure& stride : strides_) facts_->strides.push_back(stride.size);
}

bool TensorProbe::check(PyObject* tensor, void*& found, int64_t* readings) const {
  Description seen;
  if (!library_.native.describe(tensor, seen)) return !facts_;
  found = seen.data;
  return facts_ && seen.dtype == facts_->dtype && seen.is_inference == facts_->is_inference &&
         seen.shape.size() == sizes_.size() && take_measures(seen.shape, sizes_, readings) &&
         take_measures(seen.strides, strides_, readings) &&
         library_.requires_grad(tensor) == facts_->requires_grad;
}

std::string TensorProbe::describe() const {
  if (!facts_) return "a tensor that kernels cannot take";
  const graph::Symbols::Use use(symbols_);
  return "a tensor " + std::string(name(facts_->dtype)) + list_text(facts_->shape) +
         " with strides " + list_text(facts_->strides) +
         (facts_->requires_grad ? " that requires grad" : "") +
         (facts_->is_inference ? " made in inference mode" : "");
}

}  // namespace dy2st::frameworks::torch
