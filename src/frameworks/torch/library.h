// The imported torch module, and the objects in it that we call.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "frameworks/objects/maker.h"
#include "frameworks/python.h"
#include "frameworks/torch/native.h"

namespace dy2st::frameworks::torch {

// A function of no arguments, called without CPython's dispatch where it is plain C.
class Query {
 public:
  explicit Query(Ref function);

  // Null, with no error set, if it failed.
  Ref operator()() const;
  bool is_true() const { return (*this)().get() == Py_True; }

 private:
  Ref function_;
  PyCFunction direct_ = nullptr;
};

// One for the process, and never destroyed.
struct Library final : Maker {
  explicit Library(const Ref& torch);

  // These are in making.cpp.
  void* allocate(const Recipe& recipe, const Words& words, Ref& tensor) const override;
  Ref copy(const Recipe& recipe, const Words& words, const void* elements) const override;
  Ref zeros(const Recipe& recipe, const Words& words) const override;
  Ref derive(const Recipe& recipe, const Words& words, int64_t row, const Ref& base) const override;
  std::optional<const void*> find_elements(PyObject* tensor, const Recipe& recipe,
                                           const Words& words) const override;
  bool is_as_new(PyObject* tensor) const override;
  bool has_versions() const override { return true; }
  void advance_version(const Ref& tensor, int64_t steps) const override;

  Ref empty(PyObject* shape, PyObject* strides, graph::DType dtype, bool is_on_gpu) const;
  bool is_plain_type(PyTypeObject* type) const;
  std::optional<graph::DType> dtype_named_by(PyObject* object) const;
  const Ref& object_for(graph::DType dtype) const { return dtypes[static_cast<size_t>(dtype)]; }

  // These leave no error set.
  bool requires_grad(PyObject* tensor) const;
  bool is_forward_ad_active() const;
  int count_threads() const;
  Ref device_of_mode() const;  // Null unless the only function mode is one that sets the device.

  // Readies `native` for tensors. Called once no mode is active that could see the sample tensor.
  void calibrate();

  Ref module, c_module, tensor_base, tensor_type, parameter_type, size_type;
  Ref cpu, strided;
  std::array<Ref, kDTypeNames.size()> dtypes;
  Query is_function_mode_enabled, count_function_modes, get_num_threads;
  Ref empty_strided, increment_version, set_version, as_strided, detach, unsqueeze, unbind;
  Native native;

 private:
  Ref in_dtype_of(const Recipe& recipe, Ref base) const;

  const PyGetSetDef* requires_grad_;
  Ref forward_ad_globals_, level_name_, no_level_;
  bool is_calibrated_ = false;
};

}  // namespace dy2st::frameworks::torch
