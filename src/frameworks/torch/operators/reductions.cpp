// Reductions, scans and softmax.
#include "frameworks/formulas/reductions.h"

#include <algorithm>
#include <cmath>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// No `dim`, or an empty one, means every axis.
Axes reduced_axes(const Args& args) {
  const size_t rank = args.input().rank();
  if (!args.has("dim") || args.ints("dim").empty()) return axis_range(0, rank);
  Axes axes = wrap_axes(args.ints("dim"), rank);
  std::ranges::sort(axes);
  return axes;
}

// Drops the reduced axes unless `keepdim` is set.
Operand reduction_result(const Args& args, Value value, const Axes& axes) {
  Shape shape;
  for (size_t axis = 0; axis < value.rank(); ++axis) {
    if (args.flag("keepdim") || !std::ranges::binary_search(axes, axis)) {
      shape.push_back(value.shape()[axis]);
    }
  }
  return args.result(reshape(value, shape));
}

Recorder reduction(Value (*formula)(const Args&, const Axes&)) {
  return [=](const Args& args) {
    const Axes axes = reduced_axes(args);
    return reduction_result(args, formula(args, axes), axes);
  };
}

// The input in the requested dtype. Without one, sums and products widen integers.
Value accumulated_input(const Args& args) {
  const DType dtype = args.dtype().value_or(promoted(args.input().dtype, DType::Int64));
  cover(dtype != DType::Bool, "the dtype is bool");
  return args.value_as(args["input"], dtype);
}

Value float_input(const Args& args) {
  const DType dtype = args.dtype().value_or(args.input().dtype);
  cover(is_float(dtype), "the dtype is not floating point");
  return args.value_as(args["input"], dtype);
}

Value nonempty_input(const Args& args, const Axes& axes) {
  const Value x = args.value("input");
  require(expect(count_along(x, axes) > 0), "there is nothing to choose from");
  return x;
}

template <Op op>
Value accumulation(const Args& args, const Axes& axes) {
  return reduced(op, accumulated_input(args), axes);
}

Value average(const Args& args, const Axes& axes) { return mean(float_input(args), axes); }

template <Op op>
Value extreme(const Args& args, const Axes& axes) {
  return reduced(op, nonempty_input(args, axes), axes);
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
  const Ref type =
      args.recording.library.module.attr("return_types").attr(op == Op::Amax ? "max" : "min");
  return tuple_operand({reduction_result(args, reduced(op, x, axes), axes),
                        reduction_result(args, position_of(op, x, axes), axes)},
                       type);
}

template <Value (*formula)(Value, const Axes&)>
Value quantifier(const Args& args, const Axes& axes) {
  cover(!args.has("dim") || !args.ints("dim").empty(), "dim is empty");
  return formula(args.value("input"), axes);
}

template <bool takes_root>
Value spread(const Args& args, const Axes& axes) {
  const Value x = args.floats("input");
  const double correction = args.has("correction") ? args.real("correction")
                            : args.has("unbiased") ? args.real("unbiased")
                                                   : 1;
  cover(std::abs(correction) < INT32_MAX && !is_empty(x.shape()) &&
            expect(count_along(x, axes) > static_cast<int64_t>(std::floor(correction))),
        "there are no degrees of freedom, and eager warns");
  const Value wide = variance(x, axes, correction);
  return cast(takes_root ? sqrt(wide) : wide, x.dtype());
}

Value vector_norm(const Args& args, const Axes& axes) {
  const DType given = args.floats("input").dtype();
  const Value x = float_input(args);
  require(promoted(given, x.dtype()) == x.dtype(), "the dtype is narrower than the input's");
  const double order = args.has("ord") ? args.real("ord") : 2;
  cover((order >= 1 && order < kInfinity) || !is_empty(x.shape()), "the input is empty");
  return norm(x, axes, order);
}

// Without an order, that of a matrix is the same as that of its elements.
Value default_norm(const Args& args, const Axes& axes) {
  cover(!args.has("dim") || (!args.ints("dim").empty() && axes.size() <= 2), "dim is not covered");
  cover(!args.has("ord") || (axes.size() == 1 && args.input().rank() > 0), "it is a matrix norm");
  return vector_norm(args, axes);
}

double distance_order(const Args& args) {
  const double order = args.real("p");
  cover(order >= 1 && order < kInfinity, "p is below 1 or infinite");
  return order;
}

Operand record_dist(const Args& args) {
  const Value x = args.floats("input"), y = args.value_of("other", x.dtype());
  const Axes axes = axis_range(0, broadcast(x.shape(), y.shape()).size());
  return reduction_result(args, norm(x - y, axes, distance_order(args)), axes);
}

Operand record_cdist(const Args& args) {
  // For longer vectors, eager's matrix product is faster than taking every difference.
  constexpr int64_t kMostFeatures = 32;
  const Value x = args.floats("x1"), y = args.value_of("x2", x.dtype());
  cover(!args.has("compute_mode"), "a way of computing it is asked for");
  cover(x.rank() == 2 && y.rank() == 2 && !is_empty(x.shape()) && !is_empty(y.shape()),
        "an operand is empty or not a matrix");
  require(expect(x.shape()[1] == y.shape()[1]), "the columns differ");
  cover(expect(x.shape()[1] > 1) && expect(x.shape()[1] <= kMostFeatures),
        "there is one column, or there are many");
  // That product gives NaN where a square overflows.
  for (Value points : {x, y}) check(is_finite(points * points * (4 * kMostFeatures)));
  const Value differences = reshape(x, {x.shape()[0], 1, x.shape()[1]}) - y;
  return reduction_result(args, norm(differences, {2}, distance_order(args)), {2});
}

Value log_of_summed_exponentials(const Args& args, const Axes& axes) {
  cover(!args.ints("dim").empty(), "dim is empty");
  return log_sum_exp(args.floats("input"), axes);
}

Operand record_cumsum(const Args& args) {
  const Value x = accumulated_input(args);
  const size_t axis = args.axis("dim", x.rank());
  return args.result(x.rank() == 0 ? x : cumsum(x, axis));
}

template <Value (*formula)(Value, const Axes&)>
Operand along_axis(const Args& args) {
  return args.result(formula(float_input(args), reduced_axes(args)));
}

}  // namespace

Rows reduction_rows() {
  const std::string whole = "Tensor input", typed_whole = whole + ", *, dtype dtype=None";
  const std::string along = "Tensor input, int dim, bool keepdim=False";
  const std::string over = "Tensor input, Dims? dim, bool keepdim=False";
  const std::string optionally_over = "Tensor input, Dims dim=None, bool keepdim=False";
  const std::string biased = "Tensor input, Dims? dim, bool unbiased=True, bool keepdim=False";
  const std::string corrected =
      "Tensor input, Dims dim=None, *, Scalar correction=None, bool keepdim=False";
  const std::string normed = ", Dims dim=None, bool keepdim=False, *, dtype dtype=None, out";
  const std::string one_axis = "Tensor input, int dim, dtype dtype=None";
  return {
      {"sum", typed_whole, reduction(accumulation<Op::Sum>)},
      {"sum", over + ", *, dtype dtype=None, out", reduction(accumulation<Op::Sum>)},
      {"prod", typed_whole, reduction(accumulation<Op::Prod>)},
      {"prod", along + ", *, dtype dtype=None", reduction(accumulation<Op::Prod>)},
      {"mean", typed_whole, reduction(average)},
      {"mean", over + ", *, dtype dtype=None, out", reduction(average)},
      {"min", whole, reduction(extreme<Op::Amin>)},
      {"max", whole, reduction(extreme<Op::Amax>)},
      {"min", along, record_extreme_and_position<Op::Amin>},
      {"max", along, record_extreme_and_position<Op::Amax>},
      {"amin", optionally_over, reduction(extreme<Op::Amin>)},
      {"amax", optionally_over, reduction(extreme<Op::Amax>)},
      {"argmin", "Tensor input, int dim=None, bool keepdim=False",
       reduction(extreme_position<Op::Amin>)},
      {"argmax", "Tensor input, int dim=None, bool keepdim=False",
       reduction(extreme_position<Op::Amax>)},
      {"all", optionally_over, reduction(quantifier<all>)},
      {"any", optionally_over, reduction(quantifier<any>)},
      {"count_nonzero", "Tensor input, Dims dim=None",
       reduction(
           [](const Args& a, const Axes& axes) { return count_nonzero(a.value("input"), axes); })},
      {"var", corrected, reduction(spread<false>)},
      {"var", biased, reduction(spread<false>)},
      {"var", "Tensor input, bool unbiased", reduction(spread<false>)},
      {"std", corrected, reduction(spread<true>)},
      {"std", biased, reduction(spread<true>)},
      {"std", "Tensor input, bool unbiased", reduction(spread<true>)},
      {"_linalg.linalg_vector_norm", "Tensor input, Scalar ord=2" + normed, reduction(vector_norm)},
      {"_linalg.linalg_norm", "Tensor input, Scalar ord=None" + normed, reduction(default_norm)},
      {"dist", "Tensor input, Tensor other, Scalar p=2", record_dist},
      {"torch.cdist", "Tensor x1, Tensor x2, Scalar p=2, int compute_mode=None", record_cdist},
      {"logsumexp _special.special_logsumexp", "Tensor input, Dims dim, bool keepdim=False",
       reduction(log_of_summed_exponentials)},
      {"cumsum", "Tensor input, int dim, *, dtype dtype=None", record_cumsum},
      {"softmax", one_axis, along_axis<softmax>},
      {"log_softmax", one_axis, along_axis<log_softmax>},
  };
}

}  // namespace dy2st::frameworks::torch
