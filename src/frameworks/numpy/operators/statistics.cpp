// Means, variances and norms, and the reductions that pass over NaNs.
#include <cmath>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/numpy/float_errors.h"
#include "frameworks/numpy/operators/reductions.h"
#include "frameworks/numpy/strides.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;

// The operand of a function of the nan* family, in which each NaN gives way to `number`.
ArrayLike without_nans(const ArrayLike& x, double number) {
  if (!is_inexact(x.dtype())) return x;
  return laid_out(select(is_nan(x.value), number, x.value), like_strides(x.layout));
}

// The elements that a mean or a variance is taken of.
class Sample {
 public:
  Sample(const Args& args, bool skips_nan)
      : recording_(args.recording), x_(args.array("a")), reduction_(reduction_of(args, x_)) {
    if (reduction_.mask) counted_ = broadcast_to(reduction_.mask->value, x_.shape());
    if (skips_nan && is_inexact(x_.dtype())) {
      cover(x_.dtype() != DType::Float16 && !counted_, "the arguments are not covered");
      counted_ = ~is_nan(x_.value);
      x_ = without_nans(x_, 0);
    }
    std::optional<DType>& dtype = reduction_.wishes.dtype;
    if (!dtype && !is_inexact(x_.dtype())) dtype = DType::Float64;
    cover(is_inexact(dtype.value_or(x_.dtype())), "the dtype is not that of a float");
  }

  ArrayLike mean() const {
    if (x_.dtype() != DType::Float16 || reduction_.wishes.dtype) return mean_of(x_, reduction_, {});
    cover(!reduction_.wishes.out, "a mean of float16 has `out`");
    Reduction wider = reduction_;
    wider.wishes.dtype = DType::Float32;
    const ArrayLike result = mean_of(x_, wider, {});
    return laid_out(cast(result.value, DType::Float16), result.layout.strides);
  }

  ArrayLike variance(Value correction, bool skips_nan) const {
    Reduction kept = reduction_;
    kept.keeps_axes = true;
    kept.wishes.out.reset();
    ArrayLike deviation = compute(recording_, "subtract", {x_, mean_of(x_, kept, {})});
    if (skips_nan && is_inexact(x_.dtype())) {
      cover(deviation.dtype() == x_.dtype(), "the dtype is not the array's");
      deviation = laid_out(select(~counted_.value(), 0, deviation.value), x_.layout.strides);
    }
    const auto squared = [&](Value x) { return compute(recording_, "square", {in_c_order(x)}); };
    ArrayLike squares = squared(real_part(deviation.value));
    if (is_complex(deviation.dtype())) {
      squares = compute(recording_, "add", {squares, squared(imaginary_part(deviation.value))});
    }
    return mean_of(laid_out(squares.value, deviation.layout.strides), reduction_, correction);
  }

 private:
  // NumPy warns unless the Float64 divisor is positive.
  Value divisor(std::optional<Value> correction) const {
    const Size size = count_along(x_.value, reduction_.axes);
    const Value count = cast(
        counted_ ? count_nonzero(*counted_, reduction_.axes) : as_value(recording_.graph(), size),
        DType::Float64);
    if (!counted_ && !correction) {
      cover(expect(size > 0), "there are no elements");
      return count;
    }
    const Value rest = correction ? count - *correction : count;
    demand((rest >= 1) & is_finite(rest), "there are too few elements");
    return rest;
  }

  ArrayLike mean_of(const ArrayLike& x, const Reduction& reduction,
                    std::optional<Value> correction) const {
    const ArrayLike total = reduce(recording_, "add", x, reduction);
    cover(is_inexact(total.dtype()), "the sum is not a float");
    Value count = divisor(correction);
    if (counted_) count = reshape(count, total.shape());
    cover_underflow(recording_);
    // No divisor is less than 1, so the quotient fits the sum's dtype.
    const Value quotient = is_complex(total.dtype())
                               ? compute(recording_, "divide", {total, in_c_order(count)}).value
                               : cast(total.value, DType::Float64) / count;
    return laid_out(cast(quotient, total.dtype()), total.layout.strides);
  }

  Recording& recording_;
  ArrayLike x_;
  Reduction reduction_;
  std::optional<Value> counted_;  // Which elements count, unless all do.
};

bool skips_nan(const Args& args) { return args.name.starts_with("nan"); }

Operand record_mean(const Args& args) {
  return deliver(args, Sample(args, skips_nan(args)).mean(), out_of(args));
}

Operand record_spread(const Args& args) {
  const Value correction = cast(number_value(args.graph(), args["ddof"]), DType::Float64);
  ArrayLike result = Sample(args, skips_nan(args)).variance(correction, skips_nan(args));
  if (args.name.ends_with("std")) result.value = compute(args.recording, "sqrt", {result}).value;
  return deliver(args, result, out_of(args));
}

Operand record_ptp(const Args& args) {
  const ArrayLike x = args.array("a");
  const Reduction reduction = reduction_of(args, x);
  const ArrayLike most = reduce(args.recording, "maximum", x, reduction);
  const ArrayLike least = reduce(args.recording, "minimum", x, reduction);
  return deliver(args, compute(args.recording, "subtract", {most, least}));
}

Recorder total_of_numbers(std::string_view ufunc, double neutral) {
  return [=](const Args& args) {
    const ArrayLike x = without_nans(args.array("a"), neutral);
    if (args.name.starts_with("nancum")) return accumulate(args, ufunc, x);
    return deliver(args, reduce(args.recording, ufunc, x, reduction_of(args, x)), out_of(args));
  };
}

Recorder extreme_of_numbers(std::string_view ufunc) {
  return [=](const Args& args) {
    const ArrayLike x = args.array("a");
    cover(x.tensor != nullptr, "the operand is not an array");
    const ArrayLike result = reduce(args.recording, ufunc, x, reduction_of(args, x));
    demand(~is_nan(result.value), "a slice holds only NaNs");
    return deliver(args, result, out_of(args));
  };
}

Recorder position_among_numbers(Op extreme) {
  return [=](const Args& args) {
    const ArrayLike x = args.array("a");
    if (is_float(x.dtype())) {
      demand(any(~is_nan(x.value), axes_of(args, x.rank())), "a slice holds only NaNs");
    }
    const double worst = extreme == Op::Amax ? -kInfinity : kInfinity;
    return position_of_extreme(args, extreme, without_nans(x, worst).value);
  };
}

Operand record_average(const Args& args) {
  if (!args.has("weights")) return record_mean(args);
  Recording& recording = args.recording;
  const ArrayLike x = strong(args.array("a"));
  ArrayLike weights = strong(args.array("weights"));
  Reduction reduction = reduction_of(args, x);
  if (weights.rank() != x.rank()) {
    cover(weights.rank() == 1 && args.has("axis") && reduction.axes.size() == 1,
          "the weights are not a vector for one axis");
    const size_t axis = reduction.axes[0];
    require(expect(weights.shape()[0] == x.shape()[axis]), "the weights do not fit");
    weights = in_c_order(with_unit_axes(weights.value, axis, x.rank() - 1 - axis));
  } else {
    cover(match(weights.shape(), x.shape()), "the weights have another shape");
  }
  const DType dtype = recording.library.promoted(is_inexact(x.dtype()) ? x.dtype() : DType::Float64,
                                                 weights.dtype());
  reduction.wishes.dtype = dtype;
  const ArrayLike total = reduce(recording, "add", weights, reduction);
  demand(truth(total.value), "the weights sum to zero");
  const ArrayLike terms = compute(recording, "multiply", {x, weights}, {{dtype}});
  return deliver(args,
                 compute(recording, "divide", {reduce(recording, "add", terms, reduction), total}));
}

ArrayLike euclidean_norm(Recording& recording, const ArrayLike& x, const Reduction& reduction) {
  const auto squared = [&](Value part) {
    return compute(recording, "square", {laid_out(part, x.layout.strides)});
  };
  ArrayLike squares = squared(real_part(x.value));
  if (is_complex(x.dtype())) {
    // NumPy's product with the conjugate also has an imaginary part, which may be invalid.
    demand_finite(x.value);
    squares = compute(recording, "add", {squares, squared(imaginary_part(x.value))});
  }
  return compute(recording, "sqrt", {reduce(recording, "add", squares, reduction)});
}

Operand record_norm(const Args& args) {
  Recording& recording = args.recording;
  ArrayLike x = args.array("x");
  cover(x.dtype() != DType::Float16, "the dtype is float16");
  if (!is_inexact(x.dtype())) x = laid_out(cast(x.value, DType::Float64), like_strides(x.layout));
  const Reduction reduction = reduction_of(args, x);
  const size_t count = reduction.axes.size();
  cover(!reduction.keeps_axes || (count == 1 && args.has("axis")), "the result is a view");
  const bool is_frobenius = count == 2 && as_text(args["ord"]) == "fro";
  if (is_frobenius || (!args.has("ord") && (count == 1 || count == 2 || !args.has("axis")))) {
    return deliver(args, euclidean_norm(recording, x, reduction));
  }
  cover(count == 1 && number_type(args["ord"]), "this norm is not covered");
  const double order = args.number("ord").as_float();
  if (order == 2) return deliver(args, euclidean_norm(recording, x, reduction));
  const ArrayLike sizes = compute(recording, "absolute", {x});
  if (order == 1 || std::isinf(order)) {
    const char* const ufunc = order == 1 ? "add" : order > 0 ? "maximum" : "minimum";
    return deliver(args, reduce(recording, ufunc, sizes, reduction));
  }
  cover(order > 0, "this norm is not covered");
  const ArrayLike powers = compute(recording, "power", {sizes, python_float(args.graph(), order)});
  const ArrayLike total = reduce(recording, "add", powers, reduction);
  const Value root =
      compute(recording, "power", {total, python_float(args.graph(), 1 / order)}).value;
  return args.result(root, total.layout.strides);
}

}  // namespace

Rows statistics_rows() {
  const std::string start = "Any a, Dims axis=None, ", typed = "Any dtype=None, Any out=None";
  const std::string keep = ", bool keepdims=False", masked = keep + ", *, Operand where=True";
  const std::string one_axis = "Any a, int axis=None, ";
  return {
      {"mean np.nanmean", start + typed + masked, record_mean},
      {"var std np.nanvar np.nanstd", start + typed + ", Scalar ddof=0" + masked, record_spread},
      {"np.average", start + "Any weights=None, *" + keep, record_average},
      {"np.ptp", start + "*" + keep, record_ptp},
      {"np.nansum", start + typed + masked, total_of_numbers("add", 0)},
      {"np.nanprod", start + typed + masked, total_of_numbers("multiply", 1)},
      {"np.nancumsum", one_axis + typed, total_of_numbers("add", 0)},
      {"np.nancumprod", one_axis + typed, total_of_numbers("multiply", 1)},
      {"np.nanmax", start + "Any out=None" + keep, extreme_of_numbers("fmax")},
      {"np.nanmin", start + "Any out=None" + keep, extreme_of_numbers("fmin")},
      {"np.nanargmax", one_axis + "*" + keep, position_among_numbers(Op::Amax)},
      {"np.nanargmin", one_axis + "*" + keep, position_among_numbers(Op::Amin)},
      {"linalg.norm", "Any x, Any ord=None, Dims axis=None" + keep, record_norm},
  };
}

}  // namespace dy2st::frameworks::numpy
