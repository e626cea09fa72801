// The methods `outer` and `at` of ufuncs.
#include <array>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/numpy/float_errors.h"
#include "frameworks/numpy/operators/subscripts.h"
#include "frameworks/numpy/operators/ufunc_calls.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

using graph::Combine;

Operand record_outer(const Args& args) {
  std::array inputs{strong(args.array("a")), strong(args.array("b"))};
  ArrayLike& a = inputs[0];
  a.value = formulas::with_unit_axes(a.value, 0, inputs[1].rank());
  for (size_t i = 0; i < inputs[1].rank(); ++i) a.layout = with_axis(a.layout, a.rank(), 1, 1);
  check_shape(a.shape());
  return call_ufunc(args, receiver(args).name, inputs, out_of(args));
}

Combine combination_by(std::string_view ufunc) {
  if (ufunc == "add" || ufunc == "subtract") return Combine::Add;
  if (ufunc == "multiply") return Combine::Mul;
  cover(ufunc == "minimum" || ufunc == "maximum", "this ufunc is not covered");
  return ufunc == "minimum" ? Combine::Min : Combine::Max;
}

Operand record_at(const Args& args) {
  Recording& recording = args.recording;
  const std::string_view ufunc = receiver(args).name;
  const Combine combine = combination_by(ufunc);
  const Tensor& target = args.tensor("a");
  const DType dtype = target.dtype;
  cover(!recording.is_scalar(target) &&
            (is_integer(dtype) || dtype == DType::Float32 || dtype == DType::Float64),
        "the target is not an array of integers or wide floats");
  const Subscript subscript = parse_subscript(recording, target.layout, args["indices"]);
  cover(!subscript.indices.empty(), "no index is an array");

  const Value given = args.array("b").value;
  const DType common = recording.library.promoted(dtype, given.dtype());
  // A sum in a wider dtype of the same kind is narrowed after each step.
  const bool narrows =
      combine == Combine::Add && (is_float(dtype) ? is_float(common) : is_integer(common));
  cover(common == dtype || narrows, "the values are of a wider dtype");
  const Value value = checked_cast(recording, given, dtype);
  if (is_float(dtype)) {
    cover(combine != Combine::Mul, "floats are multiplied");
    // NumPy's minimum and maximum report a NaN here, though not elsewhere.
    demand(formulas::abs(value) < negligible_term(dtype), "a value is huge or NaN");
    if (combine != Combine::Add && recording.errors.reported().invalid) {
      const Value old = array_like(recording, gathered(args, target, subscript)).value;
      demand(~formulas::is_nan(old), "an element is NaN");
    }
  }
  scatter_into(recording, target, subscript, ufunc == "subtract" ? -value : value, combine);
  return constant_operand(Py_None);
}

}  // namespace

Rows ufunc_method_rows() {
  return {
      {"ufunc.outer", "Any ufunc, Any a, Any b, /, *, Any out=None, Any dtype=None", record_outer},
      {"ufunc.at", "Any ufunc, Tensor a, Any indices, Any b, /", record_at},
  };
}

}  // namespace dy2st::frameworks::numpy
