// Sorting, and the statistics that rest on order.
#include <algorithm>
#include <optional>
#include <utility>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/formulas/sorting.h"
#include "frameworks/torch/calls.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/indexing.h"
#include "frameworks/torch/operators/reductions.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// The input with `dim` as its last axis, or without a `dim`, as one row.
class Lines {
 public:
  explicit Lines(const Args& args)
      : rows(args.value("input")), args_(args), axes_(reduced_axes(args)) {
    rows = axes_.size() == 1 ? swap_with_last(rows, axes_[0]) : flattened(rows);
  }

  size_t last() const { return rows.rank() - 1; }
  Size length() const { return rows.shape().back(); }
  Value at(Value positions) const { return take_along(rows, last(), positions); }

  // Puts the last axis back where it was.
  Value restored(Value x) const {
    if (axes_.size() == 1) return swap_with_last(x, axes_[0]);
    return reshape(x, Shape(args_.input().rank(), 1));
  }
  // For a few elements of each row: the last axis comes first, and the rest are a reduction's.
  Value by_element(Value x) const {
    Shape shape = reduced_shape(args_, args_.input().shape(), axes_);
    shape.insert(shape.begin(), x.shape().back());
    if (axes_.size() != 1) return reshape(x, shape);
    Axes order = axis_range(0, x.rank());
    std::rotate(order.begin(), order.begin() + axes_[0], order.begin() + axes_[0] + 1);
    return reshape(permute(restored(x), order), shape);
  }
  // The same for one element.
  Value only(Value x) const {
    return reshape(restored(x), reduced_shape(args_, args_.input().shape(), axes_));
  }
  Operand result(Value x) const { return args_.result(only(x)); }

  Value rows;

 private:
  const Args& args_;
  Axes axes_;
};

// Where they seldom do, a check for ties costs less than a branch.
bool is_likely_to_tie(const Args& args) {
  constexpr int64_t kEnoughFloatsToTie = 1024;
  const DType dtype = args.input().dtype;
  const Size count = args.input().element_count();
  return !is_float(dtype) || is_narrow(dtype) || !count.is_known_at_entry() ||
         count.hint() >= kEnoughFloatsToTie || args.graph().op(args.value("input").id) == Op::Where;
}

// What the call that the row was given returns as positions, if there are ties.
Value eagers_positions(const Args& args, Value ours, Value has_ties,
                       std::vector<Expected> results) {
  Value theirs = ours;
  run_if(args.recording.memory.flow, has_ties, [&] {
    CallRequest request = as_given(args, std::move(results));
    request.is_pure = true;
    theirs = call_torch(args.recording, std::move(request)).back();
  });
  return cond(has_ties, theirs, ours);
}

enum class Gives { Values, Positions, Both };

// The first `count` elements along `dim` in sorted order, and their positions. Unless `stable` is
// set, eager may order ties in any way, so results that depend on that are left to it.
std::vector<Operand> sorted_prefix(const Args& args, std::optional<Size> count, bool descending,
                                   Gives gives) {
  const Tensor& input = args.input();
  const Lines lines(args);
  const Size size = lines.length(), length = count.value_or(size);
  require(expect(length >= 0) && expect(length <= size), "k is out of range");
  cover(input.rank() > 0 || length == 1, "the input has no dimensions");
  // One more shows whether the last that is chosen ties with one that is not.
  const Value order = argsort(lines.rows, descending, min(length + 1, size));
  const Value sorted = lines.at(order);
  const auto chosen = [&](Value all) {
    return lines.restored(slice(all, lines.last(), 0, length));
  };
  Value positions = chosen(order);
  const Shape shape = shape_of(positions);
  const Shape strides = count ? contiguous_strides(shape) : preserved_strides(input.layout);

  std::optional<Value> are_values_settled, are_positions_settled;
  if (!args.flag("stable")) {
    are_values_settled = has_settled_zeros(lines.rows, sorted);
    are_positions_settled = has_no_ties(sorted);
    if (gives != Gives::Values && is_likely_to_tie(args) && is_dense(input.layout)) {
      std::vector results{expected(args, DType::Int64, shape, strides)};
      if (gives == Gives::Both)
        results.insert(results.begin(), expected(args, input.dtype, shape, strides));
      positions =
          eagers_positions(args, positions, ~*std::exchange(are_positions_settled, {}), results);
    }
  }
  Value values = chosen(sorted);
  if (gives != Gives::Positions) args.recording.forbid_autograd(input);
  if (gives != Gives::Positions && needs_gradient(args, "input")) {
    // The gradient goes to eager's positions.
    const Value last =
        swap_with_last(with_an_axis(positions), input.rank() == 0 ? 0 : reduced_axes(args)[0]);
    values = lines.restored(lines.at(last));
    are_values_settled = are_positions_settled;
  }
  return {tensor_operand(args.recording.allocate(values, strides, are_values_settled)),
          saved(args, tensor_operand(
                          args.recording.allocate(positions, strides, are_positions_settled)))};
}

// Eager sorts these by radix, and they nearly always tie: sorting them twice would show.
bool is_long_and_unstable(const Args& args) {
  constexpr int64_t kLong = 1 << 15;
  const Tensor& input = args.input();
  return !args.flag("stable") && !args.flag("descending") && is_integer(input.dtype) &&
         input.rank() == 1 && input.shape()[0].hint() >= kLong;
}

Operand record_sort(const Args& args) {
  if (is_long_and_unstable(args)) {
    const Tensor& input = args.input();
    return call_for_tensors(args,
                            as_given(args, {expected(args, input.dtype, input.shape()),
                                            expected(args, DType::Int64, input.shape())}),
                            "sort");
  }
  return named_tuple(args, "sort", sorted_prefix(args, {}, args.flag("descending"), Gives::Both));
}

Operand record_msort(const Args& args) {
  cover(args.call.keywords.empty(), "these arguments are not covered");
  return sorted_prefix(args, {}, false, Gives::Values)[0];
}

Operand record_argsort(const Args& args) {
  if (is_long_and_unstable(args)) {
    return call_for_tensors(args,
                            as_given(args, {expected(args, DType::Int64, args.input().shape())}));
  }
  return sorted_prefix(args, {}, args.flag("descending"), Gives::Positions)[1];
}

Operand record_topk(const Args& args) {
  require(args.input().dtype != DType::Bool, "the input is bool");
  cover(args.flag("sorted"), "the order is left open");
  return named_tuple(args, "topk",
                     sorted_prefix(args, args.size("k"), args.flag("largest"), Gives::Both));
}

// Eager selects in linear time, which beats a sort of long rows.
Value order_of_short_rows(const Lines& lines) {
  constexpr int64_t kLongest = 128;
  cover(expect(lines.length() > 0) && lines.length().hint() <= kLongest,
        "the rows are empty or long");
  return argsort(lines.rows, false);
}

Value count_of_numbers(const Lines& lines) {
  return count_nonzero(~is_nan(lines.rows), {lines.last()});
}

template <bool skips_nans>
Operand record_median(const Args& args) {
  const Lines lines(args);
  require(lines.rows.dtype() != DType::Bool, "the input is bool");
  const Value order = order_of_short_rows(lines), count = count_of_numbers(lines);
  const Value length = size_like(count, lines.length());
  // NaNs sort last, in their order.
  const Value rank = skips_nans ? (where(count > 0, count, length) - 1) / 2
                                : where(count < length, count, (length - 1) / 2);
  const Value position = take_along(order, lines.last(), rank), median = lines.at(position);
  if (!args.has("dim")) {
    check(has_settled_zeros(lines.rows, median));
    save(args, "input");
    return saved(args, lines.result(shared_among_ties(median, lines.rows, {0})));
  }
  // Eager's choice among NaNs is left open.
  if (skips_nans) check(count > 0);
  return named_tuple(args, skips_nans ? "nanmedian" : "median",
                     {lines.result(median), saved(args, lines.result(position))});
}

Operand record_kthvalue(const Args& args) {
  const Lines lines(args);
  require(lines.rows.dtype() != DType::Bool, "the input is bool");
  const Size k = args.size("k");
  require(expect(k >= 1) && expect(k <= lines.length()), "k is out of range");
  const Value position = slice(order_of_short_rows(lines), lines.last(), k - 1, 1);
  const Value chosen = lines.at(position);
  const Value peers = count_nonzero(
      equal(lines.rows, chosen) | (is_nan(lines.rows) & is_nan(chosen)), {lines.last()});
  check(has_settled_zeros(lines.rows, chosen));
  // Eager may give the position of any of the elements that tie.
  if (needs_gradient(args, "input")) check(equal(peers, 1));
  const Value placed = lines.only(position);
  const Tensor& positions = args.recording.allocate(placed, contiguous_strides(shape_of(placed)),
                                                    overall(all, equal(peers, 1)));
  return named_tuple(args, "kthvalue",
                     {lines.result(chosen), saved(args, tensor_operand(positions))});
}

// For places in the rows that need not be whole.
Value interpolated(const Args& args, const Lines& lines, Value sorted, Value places) {
  const auto at = [&](Op rounding) {
    return take_along(sorted, lines.last(), cast(rounded(rounding, places), DType::Int64));
  };
  const std::string_view method = args.text("interpolation");
  if (method == "lower") return at(Op::Floor);
  if (method == "higher") return at(Op::Ceil);
  if (method == "nearest") return at(Op::Round);
  require(method == "linear" || method == "midpoint", "the interpolation is unknown");
  return lerp(
      at(Op::Floor), at(Op::Ceil),
      method == "linear" ? places - flat(rounded(Op::Floor, places)) : scalar_like(places, 0.5));
}

template <bool skips_nans>
Operand record_quantile(const Args& args) {
  constexpr int64_t kLongest = 1 << 24;  // Eager's limit.
  const DType dtype = args.input().dtype;
  require(dtype == DType::Float32 || dtype == DType::Float64, "the dtype is not covered");
  const Lines lines(args);
  require(!is_empty(lines.rows.shape()) && expect(lines.length() <= kLongest),
          "the input is empty or too large");
  const Value q =
      args["q"].kind == Kind::Tensor ? args.value_of("q", dtype) : args.value_as(args["q"], dtype);
  cover(q.rank() <= 1 && !is_empty(q.shape()), "q is empty or has two dimensions");
  if (args.text("interpolation") != "linear") forbid_gradient(args, "q");  // Eager gives None.
  if (needs_gradient(args, "q")) check_finite_for_gradient(lines.rows);
  // From rows without gaps eager may select in place of sorting, and it then saves the input.
  const Layout& layout = args.input().layout;
  const Axes axes = reduced_axes(args);
  if (axes.size() == 1 ? layout.strides[axes[0]] == 1 : !axes.empty() && is_contiguous(layout))
    forbid_gradient(args, "input");
  const Value given = args.value_as(args["q"], DType::Float64);
  check((given >= 0) & (given <= 1));

  const Value count = cast(count_of_numbers(lines), dtype),
              end = size_like(count, lines.length() - 1);
  const Value places = skips_nans ? flattened(q) * at_least(count - 1, 0)
                                  : where(count <= end, end, flattened(q) * end);
  const Value sorted = lines.at(argsort(lines.rows, false));
  if (needs_gradient(args, "input")) check(has_no_ties(sorted));
  const Value found = interpolated(args, lines, sorted, places);
  check(has_settled_zeros(lines.rows, found));
  if (q.rank() == 0) return lines.result(found);
  // Eager makes the result with the quantiles innermost, and then moves that axis to the front.
  const Value result = lines.by_element(found);
  Axes order = axis_range(1, result.rank());
  order.push_back(0);
  return args.result(result, nested_strides(shape_of(result), order, 1));
}

}  // namespace

Rows sorting_rows() {
  const std::string ordered = "Tensor input, int dim=-1, bool descending=False";
  const std::string stable = "Tensor input, *, bool stable, int dim=-1, bool descending=False";
  const std::string along = "Tensor input, int dim, bool keepdim=False";
  const std::string quantile =
      "Tensor input, Operand q, int dim=None, bool keepdim=False, *, str interpolation='linear'";
  return {
      {"sort", ordered, record_sort},
      {"sort", stable, record_sort},
      {"argsort", ordered, record_argsort},
      {"argsort", stable, record_argsort},
      {"topk", "Tensor input, int k, int dim=-1, bool largest=True, bool sorted=True", record_topk},
      {"median", "Tensor input", record_median<false>},
      {"median", along, record_median<false>},
      {"nanmedian", "Tensor input", record_median<true>},
      {"nanmedian", along, record_median<true>},
      {"kthvalue", "Tensor input, int k, int dim=-1, bool keepdim=False", record_kthvalue},
      {"quantile", quantile, record_quantile<false>},
      {"nanquantile", quantile, record_quantile<true>},
      {"msort", "Tensor input, *, int dim=0", record_msort},
  };
}

}  // namespace dy2st::frameworks::torch
