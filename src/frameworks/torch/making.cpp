// Makes the tensors that a segment leaves behind.
#include "frameworks/computation.h"
#include "frameworks/torch/gpu.h"
#include "frameworks/torch/library.h"
#include "frameworks/torch/symbols.h"

namespace dy2st::frameworks::torch {

Ref Library::empty(PyObject* shape, PyObject* strides, graph::DType dtype, bool is_on_gpu) const {
  PyObject* const args[] = {shape, strides, object_for(dtype).get()};
  return Ref::checked(PyObject_Vectorcall(
      is_on_gpu ? Gpu::binding("empty_strided").get() : empty_strided.get(), args, 3, nullptr));
}

void* Library::allocate(const Recipe& recipe, const Words& words, Ref& tensor) const {
  const Ref shape = make_tuple(words, recipe.shape), strides = make_tuple(words, recipe.strides);
  tensor = empty(shape.get(), strides.get(), recipe.dtype, recipe.traits.is_on_gpu);
  void* const data = native.data(tensor.get());
  if (!recipe.traits.is_on_gpu) prepare_pages(data, words(recipe.bytes));
  return data;
}

Ref Library::copy(const Recipe& recipe, const Words& words, const void* elements) const {
  if (!recipe.traits.is_on_gpu) return Maker::copy(recipe, words, elements);
  Ref tensor;
  Gpu::current().copy(allocate(recipe, words, tensor), elements, words(recipe.bytes));
  return tensor;
}

Ref Library::zeros(const Recipe& recipe, const Words& words) const {
  if (!recipe.traits.is_on_gpu) return Maker::zeros(recipe, words);
  Ref tensor;
  Gpu::current().clear(allocate(recipe, words, tensor), words(recipe.bytes));
  return tensor;
}

std::optional<const void*> Library::find_elements(PyObject* tensor, const Recipe& recipe,
                                                  const Words& words) const {
  Description seen;
  const bool fits = is_plain_type(Py_TYPE(tensor)) && native.describe(tensor, seen) &&
                    seen.dtype == recipe.dtype &&
                    ((seen.gpu >= 0) == recipe.traits.is_on_gpu || Gpu::is_emulated()) &&
                    recipe.has_layout(words, seen.shape, seen.strides, true);
  return fits ? std::optional<const void*>(seen.data) : std::nullopt;
}

bool Library::is_as_new(PyObject* tensor) const {
  const WithoutFunctionModes plainly;
  Description seen;
  if (!native.describe(tensor, seen) || native.storage_offset(tensor) != 0) return false;
  const Ref object = Ref::borrow(tensor);
  return object.attr("_base").get() == Py_None &&
         (seen.is_inference || PyLong_AsLong(object.attr("_version").get()) == 0);
}

// The base, or a view of it that starts at the same place and is no lazy conjugate.
Ref Library::in_dtype_of(const Recipe& recipe, Ref base) const {
  const auto call = [&](const char* name, const Ref& x) {
    return invoke(c_module.attr("_VariableFunctions").attr(name), x);
  };
  if (native.is_complex(base.get())) {
    if (call("is_conj", base).get() == Py_True) base = call("conj", base);
    return is_complex(recipe.dtype) ? base : call("view_as_real", base);
  }
  if (!is_complex(recipe.dtype)) return base;
  const Ref no_pairs = invoke(as_strided, base, make_int_tuple(graph::Shape{0, 2}),
                              make_int_tuple(graph::Shape{2, 1}));
  return call("view_as_complex", no_pairs);
}

Ref Library::derive(const Recipe& recipe, const Words& words, int64_t row, const Ref& base) const {
  const WithoutFunctionModes plainly;
  if (recipe.origin == Origin::Data) return base.attr("data");
  if (recipe.origin == Origin::Detached) return invoke(detach, base);
  const auto kind = static_cast<ViewKind>(words(recipe.view_kind, row));
  const GradMode mode(native, kind != ViewKind::WithoutGrad);
  const Ref like = in_dtype_of(recipe, base);
  const int64_t start = native.storage_offset(like.get()) + recipe.offset_of(words, row);
  Ref view = invoke(as_strided, like, make_tuple(words, recipe.shape),
                    make_tuple(words, recipe.strides), make_int(start));
  if (recipe.traits.is_conjugate) view = invoke(tensor_base.attr("conj"), view);
  if (kind == ViewKind::Detached) return invoke(detach, view);
  if (kind != ViewKind::Piece) return view;
  // Only a call that gives several views marks them so.
  const Ref pieces = invoke(unbind, invoke(unsqueeze, view, make_int(0)));
  return Ref::borrow(PyTuple_GET_ITEM(pieces.get(), 0));
}

void Library::advance_version(const Ref& tensor, int64_t steps) const {
  constexpr int64_t kMostIncrements = 16;
  const bool is_near = steps > 0 && steps <= kMostIncrements;
  // It takes an at::Tensor, which is the address of a TensorImpl, and saves a call through Python.
  static const auto bump = reinterpret_cast<void (*)(const uint64_t* const*)>(
      find_symbol("_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE"));
  Description seen;
  if (is_near && bump != nullptr && native.describe(tensor.get(), seen) && !seen.is_inference) {
    const uint64_t* const impl = native.words_of(tensor.get()).data();
    for (int64_t i = 0; i < steps; ++i) bump(&impl);
    return;
  }
  const Ref tensors = Ref::checked(PyTuple_New(is_near ? steps : 1));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tensors.get()); ++i) {
    PyTuple_SET_ITEM(tensors.get(), i, Ref(tensor).release());
  }
  if (is_near) {
    invoke(increment_version, tensors);
  } else {
    const int64_t now = PyLong_AsLongLong(tensor.attr("_version").get());
    invoke(set_version, tensors, make_int_tuple(graph::Shape{now + steps}));
  }
}

}  // namespace dy2st::frameworks::torch
