// Running totals and extremes, and integrals.
#include <array>

#include "frameworks/formulas/activations.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/formulas/scatters.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/reductions.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// `formula` takes an axis that exists.
template <class Formula>
Value along_dim(const Args& args, Value x, const Formula& formula) {
  const size_t axis = args.axis("dim", x.rank());
  return x.rank() == 0 ? reshape(formula(flattened(x), 0), {}) : formula(x, axis);
}

Value sums_to_end(Value x, size_t axis) { return flip(cumsum(flip(x, {axis}), axis), {axis}); }

// Moves each element one place on, and puts a zero first.
Value delayed(Value x, size_t axis) {
  Shape low(x.rank());
  low[axis] = 1;
  const Value padded = pad(x, low, Shape(x.rank()), graph::Scalar::of_float(x.dtype(), 0));
  return slice(padded, axis, 0, x.shape()[axis]);
}

// No element's slope depends on that element. Its own rule leaves those terms out, since they would
// cancel only to within a rounding error that a small factor magnifies.
Value slopes_of_products(Value x, size_t axis, Value g, Value products) {
  const Value totals = sums_to_end(g * products, axis);
  return with_gradient(totals / x, std::array{g, x}, [&](Value h, Value) {
    const Value steps = h / x, so_far = cumsum(steps, axis);
    const Value later = flip(delayed(cumsum(flip(steps * totals, {axis}), axis), axis), {axis});
    return std::vector{products * so_far, (delayed(so_far, axis) * totals + later) / x};
  });
}

// Its gradient is right only if no factor is zero.
Value product_of_factors(Value x, size_t axis) {
  // Eager carries a float64, which overflows later.
  const DType carried = is_float(x.dtype()) ? DType::Float64 : x.dtype();
  const Value products = cast(scan(Op::CumProd, cast(x, carried), axis), x.dtype());
  return with_gradient(products, x,
                       [&](Value g, Value y) { return slopes_of_products(x, axis, g, y); });
}

Value running_product(Value x, size_t axis) {
  const Value products = product_of_factors(x, axis);
  if (x.graph->rule_orders == 0 || !is_float(x.dtype())) return products;
  // The zeros are taken apart from the other factors. Past two, they hide each other from the
  // second derivative too.
  const Value is_zero = equal(x, 0), zeros = select(~is_zero, 0, x);
  const Value count = cumsum(cast(is_zero, DType::Int64), axis), first = cumsum(zeros, axis);
  const Value second = 0.5 * (first * first - cumsum(zeros * zeros, axis));
  const Value of_zeros =
      select(count < 1, 1, where(count < 2, first, select(count > 2, 0, second)));
  const Value others = product_of_factors(select(is_zero, 1, x), axis);
  check_finite_for_gradient(others);
  return differentiated_as(products, others * of_zeros);
}

template <Value (*formula)(Value, size_t)>
Operand record_running_total(const Args& args) {
  const DType given = args.input().dtype;
  cover(!args.is_in_place() || args.dtype().value_or(given) == given,
        "the dtype is not the input's");
  const Value x = args.is_in_place() ? args.value("input") : accumulated_input(args);
  require(x.dtype() != DType::Bool, "the dtype is bool");
  const size_t axis = args.axis("dim", x.rank());
  return args.result(x.rank() == 0 ? x : formula(x, axis));
}

template <Op op>
Value running_extreme(Value x, size_t axis) {
  return cast(scan(op, x.dtype() == DType::Bool ? cast(x, DType::Int32) : x, axis), x.dtype());
}

// Of equal extremes, and of NaNs, the latest counts.
template <Op op>
Value running_position(Value x, size_t axis) {
  const Value is_record = equal(x, running_extreme<op>(x, axis)) | is_nan(x);
  return scan(Op::CumMax, select(~is_record, 0, iota(*x.graph, shape_of(x), axis)), axis);
}

template <Op op>
Operand record_running_extreme(const Args& args) {
  const Value x = args.value("input");
  const Value values = along_dim(args, x, [](Value y, size_t axis) {
    return with_gradient(running_extreme<op>(y, axis), y, [&](Value g, Value) {
      return scatter_along(constant_like(y, 0), axis, running_position<op>(y, axis), g,
                           Combine::Add);
    });
  });
  return named_tuple(
      args, op == Op::CumMax ? "cummax" : "cummin",
      {args.result(values), saved(args, args.result(along_dim(args, x, running_position<op>)))});
}

// Each pass doubles the number of elements that a result has taken in.
Value running_log_sum_exp(Value x, size_t axis) {
  constexpr int64_t kLongest = 256;  // Past this, eager's one pass is faster.
  const Size size = x.shape()[axis];
  cover(size.is_known_at_entry() && size <= kLongest, "the dimension is long");
  check_finite_for_gradient(x);
  for (int64_t reach = 1; reach < size; reach *= 2) {
    Shape low(x.rank());
    low[axis] = reach;
    const Value earlier = pad(slice(x, axis, 0, size - reach), low, Shape(x.rank()),
                              graph::Scalar::of_float(x.dtype(), -kInfinity));
    // The usual rule's own slope is NaN beside the padding.
    x = with_gradient(log_add_exp(x, earlier), std::array{x, earlier}, [&](Value g, Value) {
      return std::vector{g * sigmoid(x - earlier), g * sigmoid(earlier - x)};
    });
  }
  return x;
}

// Twice the area over each interval along `dim`.
Value doubled_areas(const Args& args) {
  const Tensor& heights = args.tensor("y");
  cover(heights.rank() > 0 && heights.dtype != DType::Bool && is_contiguous(heights.layout),
        "y is bool, not contiguous, or has no dimensions");
  const size_t axis = args.axis("dim", heights.rank());
  const Size count = heights.shape()[axis] - 1;
  cover(expect(count >= 0), "there are no points");
  const Value y = args.value("y"), sums = slice(y, axis, 0, count) + slice(y, axis, 1, count);
  const DType real = is_float(y.dtype()) ? y.dtype() : args.recording.default_dtype();
  if (!args.has("x")) {
    // Eager multiplies last, which shows with a width of zero or an infinite one.
    const Value width = args.value_as(args["dx"], real);
    cover_at_run_time(truth(width) & is_finite(width), "dx is zero or not finite");
    return cast(sums, real) * width;
  }

  Value x = args.value_of("x", heights.dtype);
  cover(x.rank() > 0 && x.rank() <= y.rank() && is_contiguous(args.tensor("x").layout),
        "x is not contiguous, or its rank is not covered");
  const size_t added = y.rank() - x.rank();
  x = x.rank() == 1 ? with_unit_axes(x, axis, added - axis) : with_unit_axes(x, added, 0);
  cover(expect(x.shape()[axis] == count + 1), "x has another length");
  broadcast(x.shape(), y.shape());
  return cast(sums * (slice(x, axis, 1, count) - slice(x, axis, 0, count)), real);
}

Operand record_trapezoid(const Args& args) {
  const Value areas = doubled_areas(args);
  const Axes axes{args.axis("dim", areas.rank())};
  if (!args.has("x") && is_float(args.tensor("y").dtype)) {
    // Eager takes half of each end from the sum of all, which makes NaN of an infinite end.
    const Value y = args.value("y");
    for (Size end : {Size(0), y.shape()[axes[0]] - 1})
      check(~is_infinite(slice(y, axes[0], end, 1)));
  }
  return reduction_result(args, sum(areas, axes) * 0.5, axes);
}

Operand record_running_trapezoid(const Args& args) {
  const Value areas = doubled_areas(args);
  return args.result(along_dim(args, areas, graph::cumsum) * 0.5);
}

Operand record_vander(const Args& args) {
  const Value x = accumulated_input(args);
  require(args.input().dtype != DType::Bool, "the input is bool");
  Shape shape = x.rank() == 0 ? Shape{1} : shape_of(x);
  shape.push_back(args.has("N") ? args.size("N") : shape.back());
  require(expect(shape.back() > 1), "N is less than 2");
  check_given_shape(args.graph(), shape);
  const size_t last = shape.size() - 1;
  const Value is_first = equal(iota(args.graph(), shape, last), 0);
  return args.result(running_product(select(is_first, 1, with_unit_axes(x, 0, 1)), last));
}

}  // namespace

Rows scan_rows() {
  const std::string along = "Tensor input, int dim", typed = along + ", *, dtype dtype=None";
  const std::string even = "Tensor y, *, Scalar dx=1, int dim=-1";
  const std::string uneven = "Tensor y, Tensor x, *, int dim=-1";
  return {
      {"cumsum cumsum_", typed, record_running_total<graph::cumsum>},
      {"cumprod cumprod_", typed, record_running_total<running_product>},
      {"cummin", along, record_running_extreme<Op::CumMin>},
      {"cummax", along, record_running_extreme<Op::CumMax>},
      {"logcumsumexp", along,
       [](const Args& a) {
         return a.result(along_dim(a, a.floats("input"), running_log_sum_exp));
       }},
      {"trapezoid trapz", even, record_trapezoid},
      {"trapezoid trapz", uneven, record_trapezoid},
      {"cumulative_trapezoid", even, record_running_trapezoid},
      {"cumulative_trapezoid", uneven, record_running_trapezoid},
      {"_linalg.linalg_vander", "Tensor input, *, int N=None", record_vander},
  };
}

}  // namespace dy2st::frameworks::torch
