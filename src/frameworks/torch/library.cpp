#include "frameworks/torch/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>

namespace dy2st::frameworks::torch {
namespace {

// No version's TensorImpl is smaller, and its keys lie within this part.
constexpr size_t kImplWords = 22;

const uint64_t* words_of(const void* object) { return static_cast<const uint64_t*>(object); }

const uint64_t* pointer_in(const PyObject* object, size_t word) {
  return reinterpret_cast<const uint64_t* const*>(object)[word];
}

// The calling thread's own copy of c10's variable, or null.
const void* find_thread_keys() {
  void* c10 = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
  if (c10 == nullptr) return nullptr;
  const void* found = dlsym(c10, "_ZN3c104impl26raw_local_dispatch_key_setE");
  dlclose(c10);
  return found;
}

}  // namespace

Ref make_int(int64_t value) { return Ref::checked(PyLong_FromLongLong(value)); }

Ref make_int_tuple(std::span<const int64_t> values) {
  Ref tuple = Ref::checked(PyTuple_New(std::ssize(values)));
  for (size_t i = 0; i < values.size(); ++i) {
    PyTuple_SET_ITEM(tuple.get(), i, make_int(values[i]).release());
  }
  return tuple;
}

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

DispatchKeys::DispatchKeys(const Ref& c_module) : c_module_(c_module) {}

uint64_t DispatchKeys::ask(const char* function, PyObject* argument) const {
  const Ref set =
      Ref::checked(PyObject_CallFunctionObjArgs(c_module_.attr(function).get(), argument, nullptr));
  return PyLong_AsUnsignedLongLong(invoke(set.attr("raw_repr")).get());
}

uint64_t DispatchKeys::named(std::initializer_list<const char*> names) const {
  uint64_t keys = 0;
  for (const char* name : names) {
    keys |= ask("DispatchKeySet", c_module_.attr("DispatchKey").attr(name).get());
  }
  return keys;
}

uint64_t DispatchKeys::included() const { return ask("_dispatch_tls_local_include_set"); }

void DispatchKeys::calibrate(const Ref& sample) {
  const std::span object(words_of(sample.get()),
                         Py_TYPE(sample.get())->tp_basicsize / sizeof(uint64_t));
  const auto impl =
      std::ranges::find(object, PyLong_AsUnsignedLongLong(sample.attr("_cdata").get()));
  if (impl == object.end()) return;
  const size_t impl_word = impl - object.begin();
  const uint64_t* fields = pointer_in(sample.get(), impl_word);

  const std::vector before(fields, fields + kImplWords);
  const uint64_t old_keys = ask("_dispatch_keys", sample.get());
  invoke(c_module_.attr("_set_neg"), sample, Ref::borrow(Py_True));
  const uint64_t new_keys = ask("_dispatch_keys", sample.get());
  for (size_t word = 0; word < kImplWords; ++word) {
    if (before[word] == old_keys && fields[word] == new_keys && old_keys != new_keys) {
      place_ = {impl_word, word};
    }
  }
}

uint64_t DispatchKeys::of_tensor(PyObject* tensor) const {
  return place_ ? pointer_in(tensor, place_->impl)[place_->keys] : ask("_dispatch_keys", tensor);
}

std::array<uint64_t, 2> DispatchKeys::of_thread() const {
  thread_local const uint64_t* const keys = words_of(find_thread_keys());
  if (keys != nullptr) return {keys[0], keys[1]};
  return {included(), ask("_dispatch_tls_local_exclude_set")};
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
      dtypes{torch.attr("bool"), torch.attr("int32"), torch.attr("int64"), torch.attr("float32"),
             torch.attr("float64")},
      is_grad_enabled(c_module.attr("is_grad_enabled")),
      is_function_mode_enabled(c_module.attr("_is_torch_function_mode_enabled")),
      get_num_threads(c_module.attr("get_num_threads")),
      set_grad_enabled(c_module.attr("_set_grad_enabled")),
      // It gives what torch.empty_strided does in under half the time, by skipping the dispatcher.
      empty_strided(c_module.attr("_dynamo").attr("guards").attr("_empty_strided_cpu")),
      increment_version(c_module.attr("_increment_version")),
      as_strided(tensor_base.attr("as_strided")),
      storage_offset(tensor_base.attr("storage_offset")),
      detach(tensor_base.attr("detach")),
      keys(c_module),
      plain_keys(keys.named({"CPU", "ADInplaceOrView", "AutogradCPU", "AutocastCPU"})),
      inference_keys(keys.named({"CPU", "AutocastCPU"})),
      exchange_(static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(
          tensor_type.attr("__dlpack_c_exchange_api__").get(), "dlpack_exchange_api"))),
      forward_ad_globals_(torch.attr("autograd").attr("forward_ad").attr("__dict__")),
      level_name_(Ref::checked(PyUnicode_InternFromString("_current_level"))),
      no_level_(make_int(-1)) {
  if (exchange_ == nullptr) throw PythonError();
  requires_grad_ =
      reinterpret_cast<PyGetSetDescrObject*>(tensor_base.attr("requires_grad").get())->d_getset;
}

void Library::calibrate() {
  if (std::exchange(is_calibrated_, true)) return;
  const Ref one = make_int_tuple(std::array<int64_t, 1>{1});
  keys.calibrate(invoke(empty_strided, one, one, object_for(graph::DType::Float32)));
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

bool Library::describe(PyObject* tensor, DLTensor& description) const {
  if (exchange_->dltensor_from_py_object_no_sync(tensor, &description) == 0) return true;
  PyErr_Clear();
  return false;
}

bool Library::requires_grad(PyObject* tensor) const {
  const Ref answer = Ref::steal(requires_grad_->get(tensor, requires_grad_->closure));
  if (!answer) PyErr_Clear();
  return answer.get() != Py_False;
}

bool Library::is_forward_ad_active() const {
  // CPython has one object for each small integer.
  return PyDict_GetItem(forward_ad_globals_.get(), level_name_.get()) != no_level_.get();
}

}  // namespace dy2st::frameworks::torch
