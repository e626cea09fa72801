#include "frameworks/torch/gpu.h"

#include <bit>
#include <cstdlib>
#include <map>
#include <new>
#include <string_view>

#include "frame_hook/errors.h"
#include "frame_hook/names.h"
#include "frameworks/python.h"

namespace dy2st::frameworks::torch {
namespace {

namespace cuda = kernels::cuda;

Ref& bindings() {
  static auto* const module = new Ref();
  return *module;
}

}  // namespace

bool Gpu::is_enabled() {
  const char* const setting = std::getenv("DY2ST_CUDA");
  return setting != nullptr && std::string_view(setting) == "1";
}

void Gpu::emulate(const std::string& library, Ref stand_in) {
  cuda::substitute_libraries(library);
  bindings() = std::move(stand_in);
  is_emulated_ = true;
}

Ref Gpu::binding(const char* name) {
  if (!bindings()) bindings() = import_module("dy2st._cuda");
  return bindings().attr(name);
}

Gpu::Gpu(int ordinal)
    : object(invoke(binding("device"), make_int(ordinal))),
      generator(invoke(binding("generator"), make_int(ordinal))),
      ordinal_(ordinal),
      number_(make_int(ordinal)),
      stream_(binding("stream")),
      allocate_(binding("allocate")),
      release_(binding("release")),
      precision_(binding("precision")) {}

Gpu& Gpu::current() {
  static auto* const all = new std::map<int, Gpu*>();
  const auto ordinal = static_cast<int>(PyLong_AsLong(invoke(binding("current_device")).get()));
  if (!all->contains(ordinal)) all->emplace(ordinal, new Gpu(ordinal));
  return *all->at(ordinal);
}

cuda::Handle Gpu::stream() { return PyLong_AsVoidPtr(invoke(stream_, number_).get()); }

// The run then fails, so that eager meets the shortage and raises torch's own error.
cuda::Pointer Gpu::allocate(size_t bytes) try {
  const Ref address =
      invoke(allocate_, make_int(static_cast<int64_t>(bytes)), invoke(stream_, number_));
  return std::bit_cast<cuda::Pointer>(PyLong_AsVoidPtr(address.get()));
} catch (const PythonError&) {
  PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  const Ref dropped[] = {Ref::steal(type), Ref::steal(traceback)};
  failure_ = Ref::steal(value);
  PyException_SetTraceback(value, Py_None);  // Its frames would keep their tensors.
  throw std::bad_alloc();
}

void Gpu::raise_failure() {
  const Ref failure = std::exchange(failure_, {});
  if (failure) {
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(failure.get())), failure.get());
  } else {
    PyErr_SetString(PyExc_RuntimeError,
                    "CUDA error: compiled code cannot run. Earlier work has failed on the device, "
                    "the stream is being captured, or a library has no method for a product");
  }
  throw PythonError();
}

void Gpu::release(cuda::Pointer memory) noexcept {
  const frame_hook::ErrorAside error;
  if (!Ref::steal(PyObject_CallFunction(release_.get(), "L", static_cast<long long>(memory))))
    PyErr_Clear();
}

bool Gpu::allows_tf32(bool in_convolution) {
  const Ref setting = invoke(precision_, Ref::borrow("cuda"_s),
                             Ref::borrow(in_convolution ? "conv"_s : "matmul"_s));
  return PyUnicode_Compare(setting.get(), "tf32"_s) == 0;
}

void Gpu::copy(void* to, const void* from, int64_t bytes) {
  cuda::Queue(*this).copy(std::bit_cast<cuda::Pointer>(to), std::bit_cast<cuda::Pointer>(from),
                          bytes);
}

void Gpu::clear(void* memory, int64_t bytes) {
  if (bytes > 0)
    cuda::fill_bytes(std::bit_cast<cuda::Pointer>(memory), 0, bytes, cuda::Queue(*this).stream);
}

}  // namespace dy2st::frameworks::torch
