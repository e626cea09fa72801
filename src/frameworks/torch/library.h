// The imported torch module: the objects that we call, and fast ways to look at its state.
#pragma once

#include <dlpack/dlpack.h>

#include <array>
#include <optional>
#include <span>

#include "frame_hook/ref.h"
#include "graph/graph.h"

namespace dy2st::frameworks::torch {

template <typename... Refs>
Ref invoke(const Ref& callable, const Refs&... args) {
  return Ref::checked(PyObject_CallFunctionObjArgs(callable.get(), args.get()..., nullptr));
}
Ref make_int(int64_t value);
Ref make_int_tuple(std::span<const int64_t> values);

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

// torch routes each call by two sets of dispatch keys: the tensor's, which tell of its device,
// sparsity, lazy negation and wrappers, and the thread's, which tell of autocast, tracing and
// transforms. Each costs over 100 ns through Python, so they are read where they lie whenever
// that place can be found and confirmed.
class DispatchKeys {
 public:
  explicit DispatchKeys(const Ref& c_module);

  // Finds the place in a tensor, by changing the keys of `sample`. No torch mode may be active.
  void calibrate(const Ref& sample);

  uint64_t of_tensor(PyObject* tensor) const;
  // Those included and those excluded, in a form that is good only for comparing.
  std::array<uint64_t, 2> of_thread() const;

  uint64_t named(std::initializer_list<const char*> names) const;
  uint64_t included() const;

 private:
  struct Place {
    size_t impl, keys;  // In words: of the TensorImpl's address in the object, and within it.
  };
  uint64_t ask(const char* function, PyObject* argument = nullptr) const;

  Ref c_module_;
  std::optional<Place> place_;
};

// One for the process, and never destroyed.
struct Library {
  explicit Library(const Ref& torch);

  bool is_plain_type(PyTypeObject* type) const;
  std::optional<graph::DType> dtype_named_by(PyObject* object) const;
  const Ref& object_for(graph::DType dtype) const { return dtypes[static_cast<size_t>(dtype)]; }

  // These leave no error set. `describe` needs a strided tensor, and borrows its sizes and strides.
  bool describe(PyObject* tensor, DLTensor& description) const;
  bool requires_grad(PyObject* tensor) const;
  bool is_forward_ad_active() const;

  // Readies `keys` for tensors. Called once no mode is active that could see the sample tensor.
  void calibrate();

  Ref module, c_module, tensor_base, tensor_type, parameter_type, size_type;
  Ref cpu, strided;
  std::array<Ref, 5> dtypes;
  Query is_grad_enabled, is_function_mode_enabled, get_num_threads;
  Ref set_grad_enabled, empty_strided, increment_version;
  Ref as_strided, storage_offset, detach;
  DispatchKeys keys;
  uint64_t plain_keys, inference_keys;  // Those of an ordinary dense tensor on the CPU.

 private:
  const DLPackExchangeAPI* exchange_;
  const PyGetSetDef* requires_grad_;
  Ref forward_ad_globals_, level_name_, no_level_;
  bool is_calibrated_ = false;
};

inline void* first_element(const DLTensor& tensor) {
  return static_cast<char*>(tensor.data) + tensor.byte_offset;
}

}  // namespace dy2st::frameworks::torch
