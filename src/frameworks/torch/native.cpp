#include "frameworks/torch/native.h"

#include <algorithm>
#include <string>
#include <vector>

#include "frameworks/torch/gpu.h"
#include "frameworks/torch/symbols.h"

namespace dy2st::frameworks::torch {
namespace {

// No version's TensorImpl is smaller, and its keys lie within this part.
constexpr size_t kImplWords = 22;

template <typename Function>
void find_function(Function*& function, const std::string& name) {
  function = reinterpret_cast<Function*>(find_symbol(("aoti_torch_" + name).c_str()));
  if (function != nullptr) return;
  PyErr_Format(PyExc_ImportError, "torch's C interface lacks %s", name.c_str());
  throw PythonError();
}

// Without them the modes see our calls, which is only slower.
struct FunctionState {
  static constexpr int kAllDisabled = 2;

  int (*get)() = reinterpret_cast<int (*)()>(
      find_symbol("_ZN2at4impl22PythonTorchFunctionTLS18get_disabled_stateEv"));
  void (*set)(int) = reinterpret_cast<void (*)(int)>(find_symbol(
      "_ZN2at4impl22PythonTorchFunctionTLS18set_disabled_stateENS0_26TorchFunctionDisabledStateE"));
};

const FunctionState* function_state() {
  static const FunctionState state;
  return state.get != nullptr && state.set != nullptr ? &state : nullptr;
}

}  // namespace

WithoutFunctionModes::WithoutFunctionModes() {
  if (const FunctionState* const state = function_state()) {
    before_ = state->get();
    state->set(FunctionState::kAllDisabled);
  }
}

WithoutFunctionModes::~WithoutFunctionModes() {
  if (const FunctionState* const state = function_state()) state->set(before_);
}

Native::Native(Ref c_module)
    : c_module_(std::move(c_module)),
      known_keys_{keys_named({"CPU", "ADInplaceOrView", "AutogradCPU", "AutocastCPU"}),
                  keys_named({"CPU", "AutocastCPU"})} {
  if (Gpu::is_enabled()) {
    known_keys_.push_back(keys_named({"CUDA", "ADInplaceOrView", "AutogradCUDA", "AutocastCUDA"}));
    known_keys_.push_back(keys_named({"CUDA", "AutocastCUDA"}));
  }
  find_function(get_ordinal_, "get_device_index");
  find_function(get_data_, "get_data_ptr");
  find_function(get_rank_, "get_dim");
  find_function(get_offset_, "get_storage_offset");
  find_function(get_shape_, "get_sizes");
  find_function(get_strides_, "get_strides");
  find_function(get_dtype_, "get_dtype");
  find_function(is_grad_enabled_, "grad_mode_is_enabled");
  find_function(set_grad_enabled_, "grad_mode_set_enabled");
  for (size_t i = 0; i < dtype_codes_.size(); ++i) {
    int32_t (*code)() = nullptr;
    find_function(code, std::string("dtype_") + kDTypeNames[i]);
    dtype_codes_[i] = code();
  }
}

uint64_t Native::ask_keys(const char* function, PyObject* argument) const {
  const Ref set =
      Ref::checked(PyObject_CallFunctionObjArgs(c_module_.attr(function).get(), argument, nullptr));
  const Ref bits = Ref::checked(PyObject_CallNoArgs(set.attr("raw_repr").get()));
  return PyLong_AsUnsignedLongLong(bits.get());
}

uint64_t Native::keys_named(std::initializer_list<const char*> names) const {
  uint64_t keys = 0;
  for (const char* name : names) {
    keys |= ask_keys("DispatchKeySet", c_module_.attr("DispatchKey").attr(name).get());
  }
  return keys;
}

Native::Impl Native::impl_of(PyObject* tensor) const {
  if (impl_word_) return reinterpret_cast<const Impl*>(tensor)[*impl_word_];
  return static_cast<Impl>(PyLong_AsVoidPtr(Ref::borrow(tensor).attr("_cdata").get()));
}

std::span<const uint64_t> Native::words_of(PyObject* tensor) const {
  return {impl_of(tensor), kImplWords};
}

void Native::calibrate(const Ref& sample) {
  const Impl impl = impl_of(sample.get());
  const std::span object(reinterpret_cast<const Impl*>(sample.get()),
                         Py_TYPE(sample.get())->tp_basicsize / sizeof(Impl));
  if (const auto found = std::ranges::find(object, impl); found != object.end()) {
    impl_word_ = found - object.begin();
  }

  const std::vector before(impl, impl + kImplWords);
  const uint64_t old_keys = ask_keys("_dispatch_keys", sample.get());
  Ref::checked(PyObject_CallMethod(c_module_.get(), "_set_neg", "OO", sample.get(), Py_True));
  const uint64_t new_keys = ask_keys("_dispatch_keys", sample.get());
  for (size_t word = 0; word < kImplWords; ++word) {
    if (before[word] == old_keys && impl[word] == new_keys && old_keys != new_keys)
      keys_word_ = word;
  }
}

bool Native::describe(PyObject* tensor, Description& description) const {
  const Impl impl = impl_of(tensor);
  const uint64_t keys = keys_word_ ? impl[*keys_word_] : ask_keys("_dispatch_keys", tensor);
  const size_t kind = std::ranges::find(known_keys_, keys) - known_keys_.begin();
  if (kind == known_keys_.size()) return false;
  const auto* code = std::ranges::find(dtype_codes_, get(get_dtype_, impl));
  if (code == dtype_codes_.end()) return false;
  const auto rank = static_cast<size_t>(get(get_rank_, impl));
  description = {static_cast<graph::DType>(code - dtype_codes_.begin()),
                 {get(get_shape_, impl), rank},
                 {get(get_strides_, impl), rank},
                 get(get_data_, impl),
                 kind % 2 == 1,
                 kind < 2 ? -1 : get(get_ordinal_, impl)};
  // A storage can be freed from under its tensors.
  return description.data != nullptr || std::ranges::count(description.shape, 0) > 0;
}

bool Native::is_complex(PyObject* tensor) const {
  const auto* code = std::ranges::find(dtype_codes_, get(get_dtype_, impl_of(tensor)));
  return code != dtype_codes_.end() &&
         graph::is_complex(static_cast<graph::DType>(code - dtype_codes_.begin()));
}

std::array<uint64_t, 2> Native::thread_keys() const {
  thread_local const auto* const keys =
      static_cast<const uint64_t*>(find_symbol("_ZN3c104impl26raw_local_dispatch_key_setE"));
  if (keys != nullptr) return {keys[0], keys[1]};
  return {ask_keys("_dispatch_tls_local_include_set"), ask_keys("_dispatch_tls_local_exclude_set")};
}

bool Native::has_extra_thread_keys() const {
  const uint64_t usual = keys_named({"BackendSelect", "ADInplaceOrView"});
  return (ask_keys("_dispatch_tls_local_include_set") & ~usual) != 0;
}

}  // namespace dy2st::frameworks::torch
