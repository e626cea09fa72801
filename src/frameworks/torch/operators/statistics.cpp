// Variances, norms and distances.
#include <cmath>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/reductions.h"
#include "frameworks/torch/promotion.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

template <bool takes_root>
Value spread(const Args& args, const Axes& axes) {
  const Value x = args.floats("input");
  const double correction = args.has("correction") ? args.real("correction")
                            : args.has("unbiased") ? args.real("unbiased")
                                                   : 1;
  cover(std::abs(correction) < INT32_MAX && !is_empty(x.shape()) &&
            expect(count_along(x, axes) > static_cast<int64_t>(std::floor(correction))),
        "there are no degrees of freedom, and eager warns");
  return cast((takes_root ? standard_deviation : variance)(x, axes, correction), x.dtype());
}

template <bool takes_root>
Operand record_spread_and_mean(const Args& args) {
  const auto centre = [](const Args& a, const Axes& axes) {
    const Value x = a.floats("input");
    // Eager's running mean turns infinities into NaN.
    check(~is_infinite(x));
    return cast(mean(cast(x, DType::Float64), axes), x.dtype());
  };
  const Operand first = reduction(spread<takes_root>)(args);
  return tuple_operand({takes_root ? saved(args, first) : first, reduction(centre)(args)});
}

Value checked_norm(const Args& args, Value x, const Axes& axes, double order) {
  // Eager then gives None for a gradient.
  for (const char* name : {"input", "other"}) {
    if (order == 0) forbid_gradient(args, name);
  }
  cover(!std::isnan(order), "the order is NaN");
  require((order >= 0 && order < kInfinity) || expect(count_along(x, axes) > 0),
          "the norm has no identity");
  return norm(x, axes, order);
}

Value vector_norm(const Args& args, const Axes& axes) {
  const DType given = args.input().dtype, dtype = args.dtype().value_or(given);
  args.floats("input");
  const Value x = float_input(args);
  require(promoted(given, dtype) == dtype, "the dtype is narrower than the input's");
  return checked_norm(args, x, axes, args.has("ord") ? args.real("ord") : 2);
}

Value frobenius_norm(const Args& args, const Axes& axes) {
  cover(!args.has("ord") || args.text("ord") == "fro", "the norm needs singular values");
  cover(axes.size() == 2 && (!args.has("dim") || args.ints("dim").size() == 2),
        "dim is not a pair");
  return norm(args.floats("input"), axes, 2);
}

// Without `dim`, of the matrices that the last two axes hold.
Operand record_matrix_norm(const Args& args) {
  const size_t rank = args.input().rank();
  require(rank >= 2, "the input has no matrices");
  const Axes axes = args.has("dim") ? reduced_axes(args) : axis_range(rank - 2, rank);
  return reduction_result(args, frobenius_norm(args, axes), axes);
}

// Without an order, that of a matrix is the same as that of its elements.
Value default_norm(const Args& args, const Axes& axes) {
  cover(!args.has("dim") || (!args.ints("dim").empty() && axes.size() <= 2), "dim is not covered");
  cover(!args.has("ord") || (axes.size() == 1 && args.input().rank() > 0), "it is a matrix norm");
  return vector_norm(args, axes);
}

Operand record_renorm(const Args& args) {
  const Value x = args.floats("input");
  const double order = args.real("p"), most = args.real("maxnorm");
  cover(order > 0 && most >= 0 && x.rank() > 1 && !is_empty(x.shape()),
        "an argument is out of range");
  Axes others = axis_range(0, x.rank());
  std::erase(others, args.axis("dim", x.rank()));
  const Value length = norm(x, others, order);
  check_finite_for_gradient(length);
  constexpr double kGuard = 1e-7;  // Eager's own, against dividing by zero.
  return args.result(where(length > most, x * (most / (length + kGuard)), x));
}

Operand record_dist(const Args& args) {
  const Value x = args.floats("input"), y = args.value_of("other", x.dtype());
  const Axes axes = axis_range(0, broadcast(x.shape(), y.shape()).size());
  return reduction_result(args, checked_norm(args, x - y, axes, args.real("p")), axes);
}

Operand record_cdist(const Args& args) {
  // For longer vectors, eager's matrix product is faster than taking every difference.
  constexpr int64_t kMostFeatures = 32;
  const Value x = args.floats("x1"), y = args.value_of("x2", x.dtype());
  const double order = args.real("p");
  const int64_t mode = args.has("compute_mode") ? args.integer("compute_mode") : 0;
  require(order >= 0 && mode >= 0 && mode <= 2 && x.rank() >= 2 && y.rank() >= 2,
          "an argument is out of range, or an operand has no matrices");
  const Size features = x.shape().back();
  require(expect(features == y.shape().back()), "the columns differ");
  cover(expect(features <= kMostFeatures), "there are many columns");
  // Eager does not share out the gradient among ties here.
  for (const char* name : {"x1", "x2"}) {
    if (std::isinf(order)) forbid_gradient(args, name);
  }
  // That product gives NaN where a square overflows.
  for (Value points : {x, y}) check(is_finite(points * points * (4 * kMostFeatures)));
  const auto with_new_axis = [](Value points, ptrdiff_t from_end) {
    Shape shape = shape_of(points);
    shape.insert(shape.end() - from_end, 1);
    return reshape(points, shape);
  };
  const Value rows = with_new_axis(x, 1), columns = with_new_axis(y, 2);
  const Shape shape = broadcast(rows.shape(), columns.shape());
  const Axes last{shape.size() - 1};
  // For its product, eager copies what is broadcast or is not contiguous.
  constexpr int64_t kMostRowsWithoutProduct = 25;
  const bool may_multiply =
      order == 2 &&
      (mode == 1 ||
       (mode == 0 && possibly(max(shape.end()[-3], shape.end()[-2]) > kMostRowsWithoutProduct)));
  for (const char* name : {"x1", "x2"}) {
    const Shape& own = args.tensor(name).shape();
    const Size batch = graph::element_count(std::span(shape).first(shape.size() - 3));
    if (!may_multiply) {
      save(args, name);
    } else if (surely(graph::element_count(std::span(own).first(own.size() - 2)) == batch)) {
      save_if_contiguous(args, name);
    }
  }
  const Value differences = rows - columns;
  return reduction_result(
      args, happens(features == 0) ? sum(differences, last) : norm(differences, last, order), last);
}

}  // namespace

Rows statistic_rows() {
  const std::string biased = "Tensor input, Dims? dim, bool unbiased=True, bool keepdim=False";
  const std::string corrected =
      "Tensor input, Dims dim=None, *, Scalar correction=None, bool keepdim=False";
  const std::string normed = ", Dims dim=None, bool keepdim=False, *, dtype dtype=None, out";
  const std::string overall = "Tensor input, bool unbiased";
  return {
      {"var", corrected, reduction(spread<false>)},
      {"var", biased, reduction(spread<false>)},
      {"var", overall, reduction(spread<false>)},
      {"std", corrected, reduction(spread<true>)},
      {"std", biased, reduction(spread<true>)},
      {"std", overall, reduction(spread<true>)},
      {"var_mean", corrected, record_spread_and_mean<false>},
      {"var_mean", biased, record_spread_and_mean<false>},
      {"var_mean", overall, record_spread_and_mean<false>},
      {"std_mean", corrected, record_spread_and_mean<true>},
      {"std_mean", biased, record_spread_and_mean<true>},
      {"std_mean", overall, record_spread_and_mean<true>},
      {"_linalg.linalg_vector_norm", "Tensor input, Scalar ord=2" + normed, reduction(vector_norm)},
      {"_linalg.linalg_norm", "Tensor input, Scalar ord=None" + normed, reduction(default_norm)},
      {"dist", "Tensor input, Tensor other, Scalar p=2", record_dist},
      {"torch.cdist", "Tensor x1, Tensor x2, Scalar p=2, int compute_mode=None", record_cdist},
      {"_linalg.linalg_norm", "Tensor input, str ord, Dims dim=None, bool keepdim=False",
       reduction(frobenius_norm)},
      {"_linalg.linalg_matrix_norm",
       "Tensor input, str ord='fro', Ints dim=None, bool keepdim=False", record_matrix_norm},
      {"renorm renorm_", "Tensor input, Scalar p, int dim, Scalar maxnorm", record_renorm},
  };
}

}  // namespace dy2st::frameworks::torch
