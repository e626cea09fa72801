// Sums, extremes and softmax.
#include "frameworks/torch/operators/reductions.h"

#include <algorithm>
#include <utility>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/torch/operators/gradients.h"

namespace dy2st::frameworks::torch {

Axes reduced_axes(const Args& args) {
  const size_t rank = args.input().rank();
  if (!args.has("dim") || args.ints("dim").empty()) return axis_range(0, rank);
  Axes axes = wrap_axes(args.ints("dim"), rank);
  std::ranges::sort(axes);
  return axes;
}

Shape reduced_shape(const Args& args, const Shape& shape, const Axes& axes) {
  Shape left;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) {
      left.push_back(shape[axis]);
    } else if (args.flag("keepdim")) {
      left.push_back(1);
    }
  }
  return left;
}

Operand reduction_result(const Args& args, Value value, const Axes& axes) {
  return args.result(reshape(value, reduced_shape(args, shape_of(value), axes)));
}

Recorder reduction(Value (*formula)(const Args&, const Axes&)) {
  return [=](const Args& args) {
    const Axes axes = reduced_axes(args);
    return reduction_result(args, formula(args, axes), axes);
  };
}

Value accumulated_input(const Args& args) {
  const DType given = args.input().dtype;
  const bool widens = given == DType::Bool || is_integer(given);
  return args.value_as(args["input"], args.dtype().value_or(widens ? DType::Int64 : given));
}

Value float_input(const Args& args) {
  const DType dtype = args.dtype().value_or(args.input().dtype);
  cover(is_float(dtype), "the dtype is not floating point");
  return args.value_as(args["input"], dtype);
}

Operand named_tuple(const Args& args, const char* type, std::vector<Operand> items) {
  return tuple_operand(std::move(items),
                       args.recording.library.module.attr("return_types").attr(type));
}

namespace {

using namespace formulas;

Value nonempty_input(const Args& args, const Axes& axes) {
  const Value x = args.value("input");
  require(expect(count_along(x, axes) > 0), "there is nothing to choose from");
  return x;
}

// Eager starts from +0 even if there is no axis to sum over.
Value from_zero(Value x) { return x.rank() == 0 && is_float(x.dtype()) ? x + 0.0 : x; }

Value total(const Args& args, const Axes& axes) {
  return sum(from_zero(accumulated_input(args)), axes);
}

Value product(const Args& args, const Axes& axes) {
  const Value x = accumulated_input(args);
  check_finite_for_gradient(x);
  return reduced(Op::Prod, x, axes);
}

Value without_nans(Value x) { return is_float(x.dtype()) ? from_zero(select(is_nan(x), 0, x)) : x; }

Value nan_sum(const Args& args, const Axes& axes) {
  const Value x = accumulated_input(args);
  cover(is_float(x.dtype()) || !is_float(args.input().dtype), "NaNs are cast to integers");
  return sum(without_nans(x), axes);
}

Value nan_mean(const Args& args, const Axes& axes) {
  args.floats("input");
  const Value x = float_input(args);
  return sum(without_nans(x), axes) / cast(count_nonzero(~is_nan(x), axes), x.dtype());
}

Value average(const Args& args, const Axes& axes) {
  return mean(from_zero(float_input(args)), axes);
}

template <Op op>
Value extreme(const Args& args, const Axes& axes) {
  return reduced(op, nonempty_input(args, axes), axes);
}

template <Op op>
Operand record_overall_extreme(const Args& args) {
  const Axes axes = reduced_axes(args);
  const Value value = shared_among_ties(extreme<op>(args, axes), args.value("input"), axes);
  save(args, "input");
  return saved(args, reduction_result(args, value, axes));
}

template <Op op>
Value extreme_position(const Args& args, const Axes& axes) {
  require(args.input().dtype != DType::Bool, "the input is bool");
  return position_of(op, nonempty_input(args, axes), axes);
}

template <Op op>
Operand record_extreme_and_position(const Args& args) {
  const Axes axes = reduced_axes(args);
  const Value x = nonempty_input(args, axes);
  const Value position = position_of(op, x, axes);
  const Value value = with_gradient(reduced(op, x, axes), x, [&](Value g, Value) {
    return axes.empty() ? g : placed_at(g, position, x, axes[0]);
  });
  return named_tuple(
      args, op == Op::Amax ? "max" : "min",
      {reduction_result(args, value, axes), saved(args, reduction_result(args, position, axes))});
}

Operand record_both_extremes(const Args& args) {
  return named_tuple(args, "aminmax",
                     {reduction(extreme<Op::Amin>)(args), reduction(extreme<Op::Amax>)(args)});
}

// To these two, an empty `dim` means no axis.
template <Value (*formula)(Value, const Axes&)>
Operand record_quantifier(const Args& args) {
  const Value x = args.value("input");
  // For compatibility, eager answers for uint8 in uint8.
  const DType dtype = x.dtype() == DType::UInt8 ? x.dtype() : DType::Bool;
  if (args.has("dim") && args.ints("dim").empty()) {
    return args.result(cast(truth(x), dtype), preserved_strides(args.input().layout));
  }
  const Axes axes = reduced_axes(args);
  return reduction_result(args, cast(formula(x, axes), dtype), axes);
}

// torch.distributions validates its arguments with these.
template <Value (*formula)(Value, const Axes&)>
Operand record_test_of_bools(const Args& args) {
  require(args.input().dtype == DType::Bool, "the input is not bool");
  return record_quantifier<formula>(args);
}

Value log_of_summed_exponentials(const Args& args, const Axes& axes) {
  cover(!args.ints("dim").empty() || args.input().rank() == 0, "dim is empty");
  const DType given = args.input().dtype;
  return log_sum_exp(
      args.value_as(args["input"], is_float(given) ? given : args.recording.default_dtype()), axes);
}

Operand record_sum_to_size(const Args& args) {
  const Shape shape = args.ints("size"), whole = args.input().shape();
  require(shape.size() <= whole.size() && fits_into(shape, whole), "the size does not expand");
  const size_t added = whole.size() - shape.size();
  Axes axes = axis_range(0, added);
  for (size_t axis = added; axis < whole.size(); ++axis) {
    if (shape[axis - added] != whole[axis]) axes.push_back(axis);
  }
  if (axes.empty() && !shape.empty()) return args["input"];
  return args.result(reshape(total(args, axes), shape));
}

Operand record_softmax(const Args& args) {
  return args.result(softmax(float_input(args), reduced_axes(args)));
}

Operand record_log_softmax(const Args& args) {
  return args.result(log_softmax(float_input(args), reduced_axes(args)));
}

}  // namespace

Rows reduction_rows() {
  const std::string whole = "Tensor input", typed_whole = whole + ", *, dtype dtype=None";
  const std::string along = "Tensor input, int dim, bool keepdim=False";
  const std::string over = "Tensor input, Dims? dim, bool keepdim=False";
  const std::string optionally_over = "Tensor input, Dims dim=None, bool keepdim=False";
  const std::string typed = ", *, dtype dtype=None, out";
  const std::string one_axis = "Tensor input, int dim, dtype dtype=None";
  return {
      {"sum", typed_whole, reduction(total)},
      {"sum", over + typed, reduction(total)},
      {"prod", typed_whole, reduction(product)},
      {"prod", along + typed, reduction(product)},
      {"mean", typed_whole, reduction(average)},
      {"mean", over + typed, reduction(average)},
      {"min", whole, record_overall_extreme<Op::Amin>},
      {"max", whole, record_overall_extreme<Op::Amax>},
      {"min", along, record_extreme_and_position<Op::Amin>},
      {"max", along, record_extreme_and_position<Op::Amax>},
      {"amin", optionally_over + ", *, out", reduction(extreme<Op::Amin>)},
      {"amax", optionally_over + ", *, out", reduction(extreme<Op::Amax>)},
      {"argmin", "Tensor input, int dim=None, bool keepdim=False",
       reduction(extreme_position<Op::Amin>)},
      {"argmax", "Tensor input, int dim=None, bool keepdim=False",
       reduction(extreme_position<Op::Amax>)},
      {"all", optionally_over + ", *, out", record_quantifier<all>},
      {"any", optionally_over + ", *, out", record_quantifier<any>},
      {"_is_all_true", whole, record_test_of_bools<all>},
      {"_is_any_true", whole, record_test_of_bools<any>},
      {"count_nonzero", "Tensor input, Dims dim=None",
       reduction(
           [](const Args& a, const Axes& axes) { return count_nonzero(a.value("input"), axes); })},
      {"nansum", optionally_over + typed, reduction(nan_sum)},
      {"nanmean", optionally_over + ", *, dtype dtype=None", reduction(nan_mean)},
      {"aminmax", "Tensor input, *, int dim=None, bool keepdim=False", record_both_extremes},
      {".sum_to_size", "Tensor input, Ints size", record_sum_to_size},
      {"logsumexp _special.special_logsumexp", "Tensor input, Dims dim, bool keepdim=False",
       reduction(log_of_summed_exponentials)},
      {"softmax _special.special_softmax", one_axis, record_softmax},
      {"log_softmax", one_axis, record_log_softmax},
      {"_special.special_log_softmax", "Tensor input, int dim, *, dtype dtype=None",
       record_log_softmax},
  };
}

}  // namespace dy2st::frameworks::torch
