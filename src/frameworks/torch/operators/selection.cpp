// Operators that choose or order elements by their values.
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/formulas/sorting.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// One row for each element that is not zero. Eager stores the columns one after another.
const Tensor& nonzero_matrix(const Args& args, Value x) {
  std::vector<Value> columns = nonzero_coordinates(x);
  for (Value& column : columns) column = with_unit_axes(column, 1, 0);
  const Value matrix = permute(concat(columns, 0), Axes{1, 0});
  return args.recording.allocate(matrix, {1, matrix.shape()[0]});
}

Operand nonzero_columns(const Args& args, Value x) {
  const Tensor& matrix = nonzero_matrix(args, x.rank() == 0 ? flattened(x) : x);
  std::vector<Operand> columns;
  for (size_t axis = 0; axis < std::max<size_t>(x.rank(), 1); ++axis) {
    columns.push_back(tensor_operand(
        args.recording.view(matrix, selected(matrix.layout, 1, axis), ViewKind::Piece)));
  }
  return tuple_operand(std::move(columns));
}

Operand record_nonzero(const Args& args) {
  if (args.flag("as_tuple")) return nonzero_columns(args, args.value("input"));
  cover(args.input().rank() > 0, "the input has no dimensions");
  return tensor_operand(nonzero_matrix(args, args.value("input")));
}

Operand record_masked_select(const Args& args) {
  const Value x = args.value("input"), mask = args.value_of("mask", DType::Bool);
  const Shape shape = broadcast(x.shape(), mask.shape());
  return args.result(
      take(flattened(broadcast_to(x, shape)), 0, nonzero_positions(broadcast_to(mask, shape))));
}

// The results of unique, which are empty where they are not asked for.
Operand unique_results(const Args& args, const Runs& runs, Value inverse) {
  const Value none = constant(args.graph(), {DType::Int64, 0}, {0});
  return tuple_operand(
      {args.result(runs.values),
       args.result(args.flag("return_inverse") ? reshape(inverse, args.input().shape()) : none),
       args.result(args.flag("return_counts") ? runs.lengths : none)});
}

Operand record_unique(const Args& args) {
  const Value x = flattened(args.value("input"));
  const Value order = argsort(x, false, x.shape()[0]);
  // Eager's sort is not stable, and NaNs tie but are not equal.
  check(has_settled_zeros(x, x));
  if (args.flag("return_inverse") && is_float(x.dtype())) check(~is_nan(x));
  const Runs runs = runs_of(take(x, 0, order));
  return unique_results(args, runs, take(runs.numbers, 0, last_positions(order, x.shape()[0])));
}

Operand record_unique_consecutive(const Args& args) {
  cover(!args.has("dim") && args.input().rank() > 0, "there is a dim, or no dimension");
  const Runs runs = runs_of(flattened(args.value("input")));
  return unique_results(args, runs, runs.numbers);
}

// The first `count` elements along `dim` in sorted order, and their positions. Unless `stable` is
// set, eager may order ties in any way, so results that depend on that fail a check.
std::vector<Operand> sorted_prefix(const Args& args, std::optional<Size> count, bool descending) {
  const Tensor& input = args.input();
  cover(input.rank() > 0, "the input has no dimensions");
  const size_t axis = args.axis("dim", input.rank()), last = input.rank() - 1;
  const Value x = swap_with_last(args.value("input"), axis);
  const Size size = x.shape()[last], length = count.value_or(size);
  require(expect(length >= 0) && expect(length <= size), "k is out of range");
  // One more shows whether the last that is chosen ties with one that is not.
  const Value order = argsort(x, descending, min(length + 1, size));
  const Value sorted = take_along(x, last, order);

  const auto result = [&](Value all, Value is_settled) {
    const Value value = swap_with_last(slice(all, last, 0, length), axis);
    const Shape strides =
        count ? contiguous_strides(shape_of(value)) : preserved_strides(input.layout);
    const auto proviso = args.flag("stable") ? std::nullopt : std::optional(is_settled);
    return tensor_operand(args.recording.allocate(value, strides, proviso));
  };
  return {result(sorted, has_settled_zeros(x, sorted)), result(order, has_no_ties(sorted))};
}

Operand named_pair(const Args& args, std::vector<Operand> items, const char* type) {
  args.recording.forbid_autograd(args.input());
  return tuple_operand(std::move(items),
                       args.recording.library.module.attr("return_types").attr(type));
}

// Elements that a mask replaced nearly always tie, and an eager op costs less than a rollback.
void forbid_masked_input(const Args& args) {
  cover(args.flag("stable") || args.graph().op(args.value("input").id) != Op::Where,
        "masked elements tie, and the sort is not stable");
}

Operand record_sort(const Args& args) {
  forbid_masked_input(args);
  return named_pair(args, sorted_prefix(args, {}, args.flag("descending")), "sort");
}

Operand record_argsort(const Args& args) {
  forbid_masked_input(args);
  cover(args.flag("stable") || is_float(args.input().dtype),
        "integers often tie, and the sort is not stable");
  return sorted_prefix(args, {}, args.flag("descending"))[1];
}

Operand record_topk(const Args& args) {
  require(args.input().dtype != DType::Bool, "the input is bool");
  cover(args.flag("sorted"), "the order is left open");
  return named_pair(args, sorted_prefix(args, args.size("k"), args.flag("largest")), "topk");
}

Operand record_isin(const Args& args) {
  // Every pair is compared, where eager would sort.
  constexpr int64_t kMostCandidates = 256;
  const std::vector<const Operand*> operands = args.array_operands();
  for (const Operand* operand : operands) {
    require(result_type(args.recording, {&operand, 1}) != DType::Bool, "an operand is bool");
  }
  cover(args.tensor("elements").rank() > 0 && !args.flag("assume_unique"),
        "the input has no dimensions, or is assumed unique");
  const DType dtype = result_type(args.recording, operands);
  const Value candidates = args.value_as(args["test_elements"], dtype);
  const Size count = graph::element_count(candidates.shape());
  cover(count.is_known_at_entry() && count <= kMostCandidates, "there may be many test elements");
  const Value is_in = is_among(args.value_as(args["elements"], dtype), candidates);
  return args.result(args.flag("invert") ? ~is_in : is_in);
}

Operand record_repeat_by_counts(const Args& args) {
  const Tensor& counts = args.tensor("repeats");
  cover(
      (counts.rank() == 1 || (counts.rank() == 0 && args.has("input"))) && is_integer(counts.dtype),
      "the counts are not a vector of integers");
  if (!args.has("input")) {
    return args.result(cast(repeated_positions(args.value("repeats")), counts.dtype));
  }
  cover(args.input().rank() > 0, "the input has no dimensions");
  const Value x = args.has("dim") ? args.value("input") : flattened(args.value("input"));
  const size_t axis = args.has("dim") ? args.axis("dim", x.rank()) : 0;
  const Shape shape{x.shape()[axis]};
  require(fits_into(counts.shape(), shape), "the counts do not fit");
  return args.result(take(x, axis, repeated_positions(broadcast_to(args.value("repeats"), shape))));
}

}  // namespace

Rows selection_rows() {
  const std::string returned = ", bool return_inverse=False, bool return_counts=False";
  const std::string ordered = "Tensor input, int dim=-1, bool descending=False";
  const std::string stable = "Tensor input, *, bool stable, int dim=-1, bool descending=False";
  return {
      {"nonzero", "Tensor input, *, bool as_tuple=False", record_nonzero},
      {"argwhere", "Tensor input", record_nonzero},
      {"torch.where", "Tensor condition",
       [](const Args& a) { return nonzero_columns(a, a.value("condition")); }},
      {"masked_select", "Tensor input, Tensor mask", record_masked_select},
      {"_unique2", "Tensor input, bool sorted=True" + returned, record_unique},
      {"unique_consecutive", "Tensor input" + returned + ", int dim=None",
       record_unique_consecutive},
      {"sort", ordered, record_sort},
      {"sort", stable, record_sort},
      {"argsort", ordered, record_argsort},
      {"argsort", stable, record_argsort},
      {"topk", "Tensor input, int k, int dim=-1, bool largest=True, bool sorted=True", record_topk},
      {"isin",
       "Tensor elements, Operand test_elements, *, bool assume_unique=False, bool invert=False",
       record_isin},
      {"repeat_interleave", "Tensor input, Tensor repeats, int dim=None", record_repeat_by_counts},
      {"torch.repeat_interleave", "Tensor repeats", record_repeat_by_counts},
  };
}

}  // namespace dy2st::frameworks::torch
