#include "frameworks/numpy/library.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace dy2st::frameworks::numpy {
namespace {

using bytecode::Family;

// In the order of graph::DType.
constexpr std::array<int, graph::kDTypeCount> kTypeNumbers{
    NPY_BOOL,   NPY_INT,  NPY_LONG,  NPY_FLOAT, NPY_DOUBLE, NPY_BYTE,   NPY_SHORT,  NPY_UBYTE,
    NPY_USHORT, NPY_UINT, NPY_ULONG, NPY_HALF,  NPY_NOTYPE, NPY_CFLOAT, NPY_CDOUBLE};

// Set on what np.broadcast_arrays gives, whose first write warns. It is in no public header.
constexpr unsigned kWarnsOnWrite = 1U << 31;

std::optional<DType> dtype_of(const PyArray_Descr* descr) {
  const auto* found = std::ranges::find(kTypeNumbers, descr->type_num);
  if (found == kTypeNumbers.end() || !PyArray_ISNBO(descr->byteorder) ||
      PyDataType_METADATA(descr) != nullptr || PyDataType_HASFIELDS(descr)) {
    return std::nullopt;
  }
  return static_cast<DType>(found - kTypeNumbers.begin());
}

PyArray_Descr* as_descr(const Ref& dtype) { return reinterpret_cast<PyArray_Descr*>(dtype.get()); }
PyArrayObject* as_array(const Ref& array) { return reinterpret_cast<PyArrayObject*>(array.get()); }
PyArray_Descr* new_descr(DType dtype) {
  return PyArray_DescrFromType(kTypeNumbers[static_cast<size_t>(dtype)]);
}

// With no data it allocates, and then an empty array gets the strides that NumPy gives one.
Ref make_array(const Recipe& recipe, const Words& words, void* data, int flags) {
  const size_t rank = recipe.shape.words.size();
  std::array<npy_intp, kMostAxes> shape, strides;
  bool keeps_strides = true;
  for (size_t axis = 0; axis < rank; ++axis) {
    shape[axis] = words(recipe.shape.words[axis]);
    strides[axis] =
        words(recipe.strides.words[axis]) * static_cast<npy_intp>(item_size(recipe.dtype));
    keeps_strides &= data != nullptr || shape[axis] > 0;
  }
  return Ref::checked(PyArray_NewFromDescr(
      &PyArray_Type, new_descr(recipe.dtype), static_cast<int>(rank), shape.data(),
      keeps_strides ? strides.data() : nullptr, data, flags, nullptr));
}

class ArrayMaker final : public Maker {
 public:
  void* allocate(const Recipe& recipe, const Words& words, Ref& array) const override {
    array = make_array(recipe, words, nullptr, 0);
    return PyArray_DATA(as_array(array));
  }

  bool has_lazy_zeros() const override { return true; }
  Ref zeros(const Recipe& recipe, const Words& words) const override {
    std::array<npy_intp, kMostAxes> shape;
    std::ranges::transform(recipe.shape.words, shape.begin(), words);
    return Ref::checked(
        PyArray_Zeros(std::ssize(recipe.shape.words), shape.data(), new_descr(recipe.dtype), 0));
  }

  Ref lend(const Recipe& recipe, const Words& words, const void* elements) const override {
    // NumPy's argmax would copy a mask that is read-only. No call writes to one, or gives a view.
    const int flags = recipe.dtype == DType::Bool ? NPY_ARRAY_WRITEABLE : 0;
    return make_array(recipe, words, const_cast<void*>(elements), flags);
  }

  std::optional<const void*> find_elements(PyObject* array, const Recipe& recipe,
                                           const Words& words) const override {
    Description seen;
    const bool fits = PyArray_CheckExact(array) && Library::describe(array, seen) &&
                      seen.dtype == recipe.dtype && seen.flipped == 0 && !seen.is_read_only &&
                      recipe.has_layout(words, seen.shape, seen.strides, false);
    return fits ? std::optional<const void*>(seen.lowest) : std::nullopt;
  }

  bool is_as_new(PyObject* object) const override {
    auto* const array = reinterpret_cast<PyArrayObject*>(object);
    return PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA) && PyArray_BASE(array) == nullptr;
  }

  Ref derive(const Recipe& recipe, const Words& words, int64_t row,
             const Ref& base) const override {
    char* const data = PyArray_BYTES(as_array(base)) +
                       recipe.offset_of(words, row) * static_cast<int64_t>(item_size(recipe.dtype));
    Ref view =
        make_array(recipe, words, data, recipe.traits.is_read_only ? 0 : NPY_ARRAY_WRITEABLE);
    if (PyArray_SetBaseObject(as_array(view), Ref(base).release()) != 0) throw PythonError();
    return view;
  }
} const kArrayMaker;

class ScalarMaker final : public Maker {
 public:
  bool can_allocate() const override { return false; }

  Ref copy(const Recipe& recipe, const Words& /*words*/, const void* element) const override {
    const Ref descr = Ref::checked(reinterpret_cast<PyObject*>(new_descr(recipe.dtype)));
    return Ref::checked(PyArray_Scalar(const_cast<void*>(element), as_descr(descr), nullptr));
  }

  std::optional<const void*> find_elements(PyObject* scalar, const Recipe& recipe,
                                           const Words& /*words*/) const override {
    const Ref descr = Ref::checked(reinterpret_cast<PyObject*>(new_descr(recipe.dtype)));
    if (!Py_IS_TYPE(scalar, as_descr(descr)->typeobj)) return std::nullopt;
    return Library::value_in(scalar);
  }
} const kScalarMaker;

}  // namespace

Library::Library(Ref numpy)
    : module(std::move(numpy)),
      core(module.attr("_core").attr("_multiarray_umath")),
      array_type(reinterpret_cast<PyTypeObject*>(core.attr("ndarray").get())),
      ufunc_type(Py_TYPE(core.attr("add").get())),
      dispatcher_type(reinterpret_cast<PyTypeObject*>(core.attr("_ArrayFunctionDispatcher").get())),
      no_value(module.attr("_NoValue")),
      arrays(kArrayMaker),
      scalars(kScalarMaker) {
  if (_import_array() < 0) throw PythonError();
  for (size_t i = 0; i < dtypes.size(); ++i) {
    if (kTypeNumbers[i] == NPY_NOTYPE) continue;
    dtypes[i] = Ref::checked(reinterpret_cast<PyObject*>(new_descr(static_cast<DType>(i))));
  }
}

Family Library::family_of(PyTypeObject* type) const {
  if (PyType_IsSubtype(type, array_type) != 0) return Family::Array;
  return dtype_of_scalar(type) ? Family::Scalar : Family::None;
}

Ref Library::implementation_of(PyObject* callable) const {
  const Ref function = Ref::borrow(callable);
  return Py_IS_TYPE(callable, dispatcher_type) ? function.attr("_implementation") : function;
}

bool Library::is_dtype_type(PyTypeObject* type) const {
  return type == &PyArrayDescr_Type || std::ranges::any_of(dtypes, [&](const Ref& dtype) {
           return dtype && Py_IS_TYPE(dtype.get(), type);
         });
}

std::optional<DType> Library::dtype_named_by(PyObject* object) const {
  PyArray_Descr* descr = nullptr;
  if (PyArray_DescrConverter(object, &descr) == NPY_FAIL) PyErr_Clear();
  const Ref owned = Ref::steal(reinterpret_cast<PyObject*>(descr));
  return owned ? dtype_of(descr) : std::nullopt;
}

PyTypeObject* Library::scalar_type(DType dtype) const {
  return as_descr(object_for(dtype))->typeobj;
}

std::optional<DType> Library::dtype_of_scalar(PyTypeObject* type) const {
  const auto* found = std::ranges::find_if(
      dtypes, [&](const Ref& dtype) { return dtype && as_descr(dtype)->typeobj == type; });
  if (found == dtypes.end()) return std::nullopt;
  return static_cast<DType>(found - dtypes.begin());
}

DType Library::promoted(DType a, DType b) const {
  if (a == b) return a;
  const Ref both = Ref::checked(reinterpret_cast<PyObject*>(
      PyArray_PromoteTypes(as_descr(object_for(a)), as_descr(object_for(b)))));
  return dtype_of(as_descr(both)).value();
}

bool Library::describe(PyObject* object, Description& description) {
  auto* const array = reinterpret_cast<PyArrayObject*>(object);
  const std::optional<DType> dtype = dtype_of(PyArray_DESCR(array));
  const auto rank = static_cast<size_t>(PyArray_NDIM(array));
  const auto flags = static_cast<unsigned>(PyArray_FLAGS(array));
  if (!dtype || rank > kMostAxes || (flags & NPY_ARRAY_ALIGNED) == 0 ||
      (flags & kWarnsOnWrite) != 0) {
    return false;
  }
  const size_t size = item_size(*dtype);
  char* lowest = PyArray_BYTES(array);
  description.flipped = 0;
  for (size_t axis = 0; axis < rank; ++axis) {
    const npy_intp stride = PyArray_STRIDES(array)[axis];
    if ((stride & (size - 1)) != 0) return false;
    description.strides[axis] = std::abs(stride) >> std::countr_zero(size);
    if (stride >= 0) continue;
    description.flipped |= 1U << axis;
    lowest += (PyArray_DIMS(array)[axis] - 1) * stride;
  }
  description.dtype = *dtype;
  description.shape = {PyArray_DIMS(array), rank};
  description.lowest = lowest;
  description.is_read_only = (flags & NPY_ARRAY_WRITEABLE) == 0;
  return true;
}

// Every type of number has it in the same place.
void* Library::value_in(PyObject* scalar) { return &PyArrayScalar_VAL(scalar, Double); }

}  // namespace dy2st::frameworks::numpy
