#include "frameworks/numpy/casting.h"

#include <algorithm>
#include <string>

#include "frame_hook/names.h"
#include "frameworks/numpy/float_errors.h"

namespace dy2st::frameworks::numpy {
namespace {

Ref make_text(std::string_view text) {
  return Ref::checked(PyUnicode_FromString(std::string(text).c_str()));
}

Ref make_tuple(std::span<PyObject* const> items) {
  Ref tuple = Ref::checked(PyTuple_New(std::ssize(items)));
  for (size_t i = 0; i < items.size(); ++i) PyTuple_SET_ITEM(tuple.get(), i, Py_NewRef(items[i]));
  return tuple;
}

PyObject* object_or_none(const Library& library, std::optional<DType> dtype) {
  return dtype ? library.object_for(*dtype).get() : Py_None;
}

PyObject* python_type(DType dtype) {
  PyTypeObject* const type = is_complex(dtype) ? &PyComplex_Type
                             : is_float(dtype) ? &PyFloat_Type
                                               : &PyLong_Type;
  return reinterpret_cast<PyObject*>(type);
}

// Asks the ufunc, with None for each dtype that it is to choose.
std::vector<DType> resolve(const Library& library, const Ref& ufunc,
                           std::span<PyObject* const> dtypes, std::span<PyObject* const> signature,
                           std::string_view casting, bool is_reduction) {
  const Ref keywords = Ref::checked(PyDict_New());
  const auto set = [&](PyObject* name, const Ref& value) {
    if (PyDict_SetItem(keywords.get(), name, value.get()) != 0) throw PythonError();
  };
  set("casting"_s, make_text(casting));
  if (is_reduction) set("reduction"_s, Ref::borrow(Py_True));
  if (std::ranges::count(signature, Py_None) < std::ssize(signature)) {
    set("signature"_s, make_tuple(signature));
  }
  const Ref given = make_tuple(dtypes), args = Ref::checked(PyTuple_Pack(1, given.get()));
  const Ref answer =
      Ref::steal(PyObject_Call(ufunc.attr("resolve_dtypes").get(), args.get(), keywords.get()));
  if (!answer) PyErr_Clear();
  cover(static_cast<bool>(answer), "NumPy has no loop for these dtypes");
  std::vector<DType> loop;
  for (size_t i = 0; i < dtypes.size(); ++i) {
    const std::optional<DType> dtype = library.dtype_named_by(PyTuple_GET_ITEM(answer.get(), i));
    cover(dtype.has_value(), "the loop is not one of ordinary numbers");
    loop.push_back(*dtype);
  }
  return loop;
}

Ref ufunc_named(const Library& library, std::string_view name) {
  return library.core.attr(std::string(name).c_str());
}

// Bool, then integers, floats and complex numbers.
int rank_of_kind(DType dtype) {
  return is_complex(dtype) ? 3 : is_float(dtype) ? 2 : is_integer(dtype) ? 1 : 0;
}

// The size that a Python int stands for, unless only a value in the graph does.
std::optional<Size> size_in(Value x) {
  if (x.graph->op(x.id) == graph::Op::SizeValue) return x.graph->size_value(x.id);
  return std::nullopt;
}

void cover_range(const ArrayLike& x, DType dtype) {
  if (surely_fits(x, dtype)) return;
  cover(!as_constant(x.value), "a Python int is out of the dtype's range");
  const auto [least, most] = range_of(dtype);
  if (const std::optional<Size> size = size_in(x.value)) {
    return cover(expect(*size >= least) && expect(*size <= most),
                 "a Python int is out of the dtype's range");
  }
  check((x.value >= int64_constant(*x.value.graph, least)) &
        (x.value <= int64_constant(*x.value.graph, most)));
}

}  // namespace

IntegerRange range_of(DType integer) {
  const int64_t most = INT64_MAX >> (64 - 8 * item_size(integer));
  if (!is_unsigned(integer)) return {-most - 1, most};
  return {0, integer == DType::UInt64 ? most : 2 * most + 1};
}

bool can_cast(const Library& library, DType from, DType to, std::string_view casting) {
  return invoke(library.core.attr("can_cast"), library.object_for(from), library.object_for(to),
                make_text(casting))
             .get() == Py_True;
}

DType result_type(const Library& library, std::span<const ArrayLike> operands) {
  std::optional<DType> strong;
  DType weak = DType::Bool;
  for (const ArrayLike& x : operands) {
    if (!x.is_weak) strong = library.promoted(strong.value_or(x.dtype()), x.dtype());
    if (x.is_weak && rank_of_kind(x.dtype()) > rank_of_kind(weak)) weak = x.dtype();
  }
  if (!strong) return weak;
  if (rank_of_kind(weak) <= rank_of_kind(*strong)) return *strong;
  return is_float(*strong) ? library.promoted(*strong, DType::Complex64) : weak;
}

std::vector<DType> loop_dtypes(const Library& library, std::string_view ufunc,
                               std::span<const ArrayLike> inputs, const Wishes& wishes) {
  // With nothing to give way to, a Python number has its default dtype.
  const bool has_weak =
      inputs.size() > 1 && (wishes.dtype || !std::ranges::all_of(inputs, &ArrayLike::is_weak));
  std::vector<PyObject*> dtypes, signature(inputs.size(), Py_None);
  for (const ArrayLike& x : inputs) {
    dtypes.push_back(x.is_weak && has_weak ? python_type(x.dtype())
                                           : library.object_for(x.dtype()).get());
  }
  dtypes.push_back(object_or_none(library, wishes.out));
  signature.push_back(object_or_none(library, wishes.dtype));
  return resolve(library, ufunc_named(library, ufunc), dtypes, signature, wishes.casting, false);
}

DType reduction_dtype(const Library& library, std::string_view ufunc, DType input,
                      const Wishes& wishes) {
  PyObject* const dtypes[] = {object_or_none(library, wishes.out), library.object_for(input).get(),
                              Py_None};
  PyObject* const signature[] = {object_or_none(library, wishes.dtype), Py_None, Py_None};
  const std::vector<DType> loop =
      resolve(library, ufunc_named(library, ufunc), dtypes, signature, "unsafe", true);
  cover(loop[0] == loop[1] && loop[0] == wishes.out.value_or(loop[0]),
        "the running result changes its dtype");
  return loop[0];
}

bool surely_fits(const ArrayLike& x, DType dtype) {
  if (!x.is_weak || !is_integer(x.dtype()) || !is_integer(dtype)) return false;
  // Only an int that is too large for Int64 is held as a UInt64.
  if (x.dtype() == dtype || x.dtype() == DType::UInt64) return x.dtype() == dtype;
  const auto [least, most] = range_of(dtype);
  if (const auto known = as_constant(x.value)) return known->bits >= least && known->bits <= most;
  const std::optional<Size> size = size_in(x.value);
  return size && surely(*size >= least) && (most == INT64_MAX || surely(*size <= most));
}

Value weak_cast(Recording& recording, const ArrayLike& x, DType dtype) {
  cover(!x.is_weak || x.dtype() != DType::UInt64 || dtype != DType::Bool, "an int is too large");
  if (!x.is_weak || dtype == DType::Bool) return checked_cast(recording, x.value, dtype);
  if (is_integer(dtype)) {
    cover(is_integer(x.dtype()), "a Python float is taken for an integer");
    cover_range(x, dtype);
    return cast(x.value, dtype);
  }
  // An int becomes a Python float first.
  const Value number = is_integer(x.dtype()) ? cast(x.value, DType::Float64) : x.value;
  return checked_cast(recording, number, dtype);
}

}  // namespace dy2st::frameworks::numpy
