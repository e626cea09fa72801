// Functions of each element that are no ufuncs.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/numpy/float_errors.h"
#include "frameworks/numpy/operators/ufunc_calls.h"
#include "frameworks/numpy/strides.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;

Operand record_where(const Args& args) {
  Recording& recording = args.recording;
  const std::array operands{args.array("condition"), args.array("x"), args.array("y")};
  const DType dtype = result_type(recording.library, std::span(operands).last(2));
  const Layout layout = common_layout(operands);
  const Value x = weak_cast(recording, operands[1], dtype);
  const Value y = weak_cast(recording, operands[2], dtype);
  return args.new_array(broadcast_to(where(truth(operands[0].value), x, y), layout.shape),
                        layout.strides);
}

// Nothing for None, and for a Python int that no element of an integer array can pass.
std::optional<ArrayLike> bound_of(const Args& args, Args::Name name, DType dtype, bool is_upper) {
  if (!args.has(name)) return std::nullopt;
  ArrayLike bound = args.array(name);
  const std::optional<graph::Scalar> known = as_constant(bound.value);
  if (bound.is_weak && known && known->dtype == DType::Int64 && is_integer(dtype) &&
      is_at_least(args.recording.library, 1)) {
    const auto [least, most] = range_of(dtype);
    if (is_upper ? known->bits > most : known->bits < least) return std::nullopt;
  }
  return bound;
}

Operand record_clip(const Args& args, Args::Name low_name, Args::Name high_name) {
  Recording& recording = args.recording;
  const ArrayLike x = strong(args.array("a"));
  const std::optional<ArrayLike> low = bound_of(args, low_name, x.dtype(), false);
  const std::optional<ArrayLike> high = bound_of(args, high_name, x.dtype(), true);
  const Tensor* const out = out_of(args);
  require(low || high || is_at_least(recording.library, 1), "there is no bound");
  if (!low && !high) return call_ufunc(args, "positive", std::array{x}, out);
  if (!low) return call_ufunc(args, "minimum", std::array{x, *high}, out);
  if (!high) return call_ufunc(args, "maximum", std::array{x, *low}, out);

  const std::array inputs{x, *low, *high};
  const DType dtype = loop_dtypes(recording.library, "clip", inputs, {.out = dtype_of(out)})[0];
  cover(!is_complex(dtype), "the operands are complex");
  const Layout layout = ufunc_layout(inputs, dtype);
  // Of two zeros, NumPy's loops keep the element where both bounds are scalars.
  const bool keeps_element = dtype == DType::Float16 || (low->rank() == 0 && high->rank() == 0);
  Value value = weak_cast(recording, x, dtype);
  const Value least = weak_cast(recording, *low, dtype), most = weak_cast(recording, *high, dtype);
  value =
      keeps_element ? minimum(most, maximum(least, value)) : minimum(maximum(value, least), most);
  return deliver(args, laid_out(broadcast_to(value, layout.shape), layout.strides), out);
}

Operand record_round(const Args& args) {
  constexpr int64_t kMostExactPower = 22;
  Recording& recording = args.recording;
  const ArrayLike x = args.array("a");
  const int64_t decimals = args.integer("decimals");
  if (is_integer(x.dtype()) && decimals >= 0) {
    const bool is_array = x.tensor != nullptr && !recording.is_scalar(*x.tensor);
    if (!is_array || is_at_least(recording.library, 4))
      return args.result(x.value, like_strides(x.layout));
    cover(x.rank() > 0, "the array has no dimensions");
    return args["a"];
  }
  cover(is_float(x.dtype()) && std::abs(decimals) <= kMostExactPower,
        "the dtype or the number of decimals is not covered");
  if (decimals == 0) return deliver(args, compute(recording, "rint", {x}));
  const ArrayLike scale = python_float(args.graph(), std::pow(10.0, std::abs(decimals)));
  const ArrayLike scaled = compute(recording, decimals > 0 ? "multiply" : "divide", {x, scale});
  const ArrayLike whole = compute(recording, "rint", {scaled});
  return args.result(compute(recording, decimals > 0 ? "divide" : "multiply", {whole, scale}).value,
                     ordered_strides(x.layout, 'A'));
}

Operand record_conjugate(const Args& args) {
  const ArrayLike x = args.array("a");
  if (is_complex(x.dtype())) return deliver(args, compute(args.recording, "conjugate", {x}));
  return args.recording.is_scalar(*x.tensor) ? args.result(x.value) : args["a"];
}

Operand record_angle(const Args& args) {
  const ArrayLike z = strong(args.array("z"));
  cover(is_inexact(z.dtype()), "the operand is not a float or complex");
  const ArrayLike imaginary = laid_out(imaginary_part(z.value), z.layout.strides);
  const ArrayLike real = laid_out(real_part(z.value), z.layout.strides);
  const Value angle = compute(args.recording, "arctan2", {imaginary, real}).value;
  // The parts of a complex array are not contiguous, so they go through the iterator.
  const Layout layout =
      is_complex(z.dtype()) ? common_layout({&z, 1}) : ufunc_layout({&z, 1}, z.dtype());
  return args.result(angle, layout.strides);
}

ArrayLike closeness(const Args& args) {
  Recording& recording = args.recording;
  const auto call = [&](std::string_view ufunc, std::initializer_list<ArrayLike> inputs) {
    ArrayLike result = compute(recording, ufunc, inputs);
    // NumPy writes the arithmetic as operators, which on Python's numbers give Python's.
    result.is_weak = is_inexact(result.dtype()) && std::ranges::all_of(inputs, &ArrayLike::is_weak);
    return result;
  };
  const ArrayLike x = args.array("a"), relative = args.array("rtol"), absolute = args.array("atol");
  ArrayLike y = args.array("b");
  if (!is_inexact(y.dtype())) {
    const bool is_pythons = y.tensor == nullptr && y.rank() == 0;
    y = {cast(y.value, DType::Float64), {y.shape(), like_strides(y.layout)}, nullptr, is_pythons};
  }
  demand(is_finite(relative.value) & is_finite(absolute.value), "a tolerance is not finite");
  const ArrayLike bound =
      call("add", {absolute, call("multiply", {relative, call("absolute", {y})})});
  const ArrayLike is_near =
      call("less_equal", {call("absolute", {call("subtract", {x, y})}), bound});
  ArrayLike result = call("bitwise_and", {is_near, call("isfinite", {y})});
  result = call("bitwise_or", {result, call("equal", {x, y})});
  if (args.flag("equal_nan")) result.value = result.value | (is_nan(x.value) & is_nan(y.value));
  return result;
}

Operand record_isclose(const Args& args) {
  const ArrayLike result = closeness(args);
  return result.rank() == 0 ? deliver(args, result) : deliver_as_view(args, result);
}

Operand record_array_equal(const Args& args) {
  const ArrayLike a = strong(args.array("a1")), b = strong(args.array("a2"));
  if (a.shape() != b.shape()) return bool_operand(false);
  Value same = compute(args.recording, "equal", {a, b}).value;
  if (args.flag("equal_nan")) same = same | (is_nan(a.value) & is_nan(b.value));
  return number_operand(overall(all, same));
}

Operand record_nan_to_num(const Args& args) {
  const ArrayLike x = args.array("x");
  const Shape strides = like_strides(x.layout);
  if (!is_inexact(x.dtype())) return args.result(x.value, strides);
  cover(x.dtype() == DType::Float32 || x.dtype() == DType::Float64, "the dtype is not covered");
  const auto replacement = [&](Args::Name name, double otherwise) {
    return args.has(name) ? weak_cast(args.recording, args.array(name), x.dtype())
                          : scalar_like(x.value, otherwise);
  };
  require(args.has("nan"), "`nan` is None");
  const double most = largest_finite(x.dtype());
  const Value nan = replacement("nan", 0), above = replacement("posinf", most);
  const Value below = replacement("neginf", -most);
  return args.result(where(is_nan(x.value), nan,
                           where(equal(x.value, kInfinity), above,
                                 where(equal(x.value, -kInfinity), below, x.value))),
                     strides);
}

Operand record_polyval(const Args& args) {
  constexpr int64_t kMostTerms = 64;
  const ArrayLike p = args.array("p"), x = strong(args.array("x"));
  cover(p.rank() == 1 && p.shape()[0] > 0 && p.shape()[0] <= kMostTerms,
        "the coefficients are not a short vector");
  const UfuncOptions options{.path = x.rank() == 0 ? Path::ScalarOperator : Path::Ufunc};
  ArrayLike y = laid_out(constant_like(x.value, 0), like_strides(x.layout));
  for (int64_t i = 0; i < p.shape()[0].pin(); ++i) {
    const ArrayLike coefficient = in_c_order(reshape(slice(p.value, 0, i, 1), {}));
    const ArrayLike product = compute(args.recording, "multiply", {y, x});
    y = compute(args.recording, "add", {product, coefficient}, options);
  }
  return deliver(args, y);
}

}  // namespace

Rows elementwise_rows() {
  const std::string tolerances =
      "Any a, Any b, Operand rtol=1e-5, Operand atol=1e-8, bool equal_nan=False";
  const auto clip = [](const Args& a) { return record_clip(a, "min", "max"); };
  return {
      {"np.where", "Any condition, Any x, Any y, /", record_where},
      {"np.clip", "Any a, Any a_min, Any a_max, Any out=None",
       [](const Args& a) { return record_clip(a, "a_min", "a_max"); }},
      {"np.clip", "Any a, *, Any min=None, Any max=None, Any out=None",
       [=](const Args& a) {
         require(is_at_least(a.recording.library, 1), "the bounds have other names");
         return clip(a);
       }},
      {".clip", "Tensor a, /, Any min=None, Any max=None, Any out=None", clip},
      {"round np.around", "Any a, int decimals=0", record_round},
      {"scalar.__round__", "Tensor a, int decimals, /", record_round},
      {".conj .conjugate", "Tensor a, /", record_conjugate},
      {"np.angle", "Any z", record_angle},
      {"np.isclose", tolerances, record_isclose},
      {"np.allclose", tolerances,
       [](const Args& a) { return number_operand(overall(all, closeness(a).value)); }},
      {"np.array_equal", "Any a1, Any a2, bool equal_nan=False", record_array_equal},
      {"np.nan_to_num", "Any x, *, Scalar nan=0.0, Scalar posinf=None, Scalar neginf=None",
       record_nan_to_num},
      {"np.polyval", "Any p, Any x", record_polyval},
  };
}

}  // namespace dy2st::frameworks::numpy
