// Reads tensors and torch's state without going through Python, whose getters cost 20 to 100 ns
// each. The functions are those of torch's stable C interface, found in the loaded library.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "frame_hook/ref.h"
#include "graph/graph.h"

namespace dy2st::frameworks::torch {

// In the order of graph::DType.
constexpr std::array<const char*, graph::kDTypeCount> kDTypeNames{
    "bool",   "int32",  "int64",  "float32", "float64",  "int8",      "int16",     "uint8",
    "uint16", "uint32", "uint64", "float16", "bfloat16", "complex64", "complex128"};

// What kernels need to know of a tensor. The spans last until the tensor changes.
struct Description {
  graph::DType dtype;
  std::span<const int64_t> shape, strides;
  void* data;
  bool is_inference;
  int gpu;  // Its ordinal, or -1.
};

// torch routes each call by two sets of dispatch keys: the tensor's, which tell of its device,
// sparsity, lazy negation and wrappers, and the thread's, which tell of autocast, tracing and
// transforms. The C interface gives neither, so they are read where they lie if that place can be
// found and confirmed, and are asked for through Python if not.
class Native {
 public:
  explicit Native(Ref c_module);

  // Finds the places in a tensor, by changing `sample`. No torch mode may be active.
  void calibrate(const Ref& sample);

  // Returns false unless it is an ordinary dense tensor, of a device and a dtype that compile.
  bool describe(PyObject* tensor, Description& description) const;
  bool is_complex(PyObject* tensor) const;
  // The leading words of its TensorImpl.
  std::span<const uint64_t> words_of(PyObject* tensor) const;
  void* data(PyObject* tensor) const { return get(get_data_, impl_of(tensor)); }
  int64_t storage_offset(PyObject* tensor) const { return get(get_offset_, impl_of(tensor)); }

  bool is_grad_enabled() const { return is_grad_enabled_(); }
  void set_grad_enabled(bool enabled) const { set_grad_enabled_(enabled); }

  // Those included and those excluded, in a form that is good only for comparing.
  std::array<uint64_t, 2> thread_keys() const;
  // Whether the thread includes keys that it does not by default.
  bool has_extra_thread_keys() const;

 private:
  using Impl = const uint64_t*;  // A TensorImpl, as words. The C interface takes its address.
  template <typename T>
  using Getter = int32_t (*)(const Impl*, T*);

  template <typename T>
  static T get(Getter<T> getter, Impl impl) {
    T value{};
    getter(&impl, &value);
    return value;
  }

  Impl impl_of(PyObject* tensor) const;
  uint64_t ask_keys(const char* function, PyObject* argument = nullptr) const;
  uint64_t keys_named(std::initializer_list<const char*> names) const;

  Ref c_module_;
  std::vector<uint64_t> known_keys_;  // For each device, of a plain and of an inference tensor.
  std::optional<size_t> impl_word_, keys_word_;  // Within the Python object, and within the Impl.
  std::array<int32_t, kDTypeNames.size()> dtype_codes_;
  Getter<void*> get_data_;
  Getter<int64_t> get_rank_, get_offset_;
  Getter<const int64_t*> get_shape_, get_strides_;
  Getter<int32_t> get_dtype_, get_ordinal_;
  bool (*is_grad_enabled_)();
  void (*set_grad_enabled_)(bool);
};

// While one lives, calls do not go to a torch function mode.
class WithoutFunctionModes {
 public:
  WithoutFunctionModes();
  WithoutFunctionModes(const WithoutFunctionModes&) = delete;
  ~WithoutFunctionModes();

 private:
  int before_ = 0;
};

class GradMode {
 public:
  GradMode(const Native& native, bool is_enabled)
      : native_(native), was_enabled_(native.is_grad_enabled()) {
    native.set_grad_enabled(is_enabled);
  }
  GradMode(const GradMode&) = delete;
  ~GradMode() { native_.set_grad_enabled(was_enabled_); }

 private:
  const Native& native_;
  bool was_enabled_;
};

}  // namespace dy2st::frameworks::torch
