// Operators that choose elements by their values.
#include <algorithm>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/formulas/scatters.h"
#include "frameworks/formulas/sorting.h"
#include "frameworks/torch/operators/gradients.h"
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
  const Value x = args.value("input");
  if (x.rank() > 0) return tensor_operand(nonzero_matrix(args, x));
  const Size count = nonzero_positions(x).shape()[0];
  return args.result(constant(args.graph(), {DType::Int64, 0}, {count, 0}), {1, count});
}

Operand record_nonzero_static(const Args& args) {
  const Value x = args.value("input");
  const Shape shape{args.size("size"), x.rank()};
  check_given_shape(args.graph(), shape);
  const Value fill = broadcast_to(args.value_as(args["fill_value"], DType::Int64), shape);
  if (x.rank() == 0 || is_empty(x.shape())) return args.result(fill);
  const Size count = min(shape[0], graph::element_count(x.shape()));
  const Value found =
      pad(nonzero(flattened(truth(x)), count), {0}, {shape[0] - count}, {DType::Int64, 0});
  std::vector<Value> columns = coordinates_of(found, x.shape());
  for (Value& column : columns) column = with_unit_axes(column, 0, 1);
  const Value is_found = iota(args.graph(), shape, 0) < overall(count_nonzero, x);
  return args.result(where(is_found, concat(columns, 1), fill));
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
  return unique_results(args, runs, scatter_slices(order, 0, order, runs.numbers));
}

Operand record_unique_consecutive(const Args& args) {
  cover(!args.has("dim") && args.input().rank() > 0, "there is a dim, or no dimension");
  const Runs runs = runs_of(flattened(args.value("input")));
  return unique_results(args, runs, runs.numbers);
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
  Value positions = repeated_positions(broadcast_to(args.value("repeats"), shape));
  if (args.has("output_size")) {
    require(expect(positions.shape()[0] == args.size("output_size")), "output_size is wrong");
    positions = slice(positions, 0, 0, args.size("output_size"));
  }
  save_inner(args);
  return args.result(take(x, axis, positions));
}

}  // namespace

Rows selection_rows() {
  const std::string returned = ", bool return_inverse=False, bool return_counts=False";
  return {
      {"nonzero", "Tensor input, *, bool as_tuple=False", record_nonzero},
      {"nonzero_static", "Tensor input, *, int size, int fill_value=-1", record_nonzero_static},
      {"argwhere", "Tensor input", record_nonzero},
      {"torch.where", "Tensor condition",
       [](const Args& a) { return nonzero_columns(a, a.value("condition")); }},
      {"masked_select", "Tensor input, Tensor mask", record_masked_select},
      {"_unique2", "Tensor input, bool sorted=True" + returned, record_unique},
      {"unique_consecutive", "Tensor input" + returned + ", int dim=None",
       record_unique_consecutive},
      {"isin",
       "Tensor elements, Operand test_elements, *, bool assume_unique=False, bool invert=False",
       record_isin},
      {"repeat_interleave", "Tensor input, Tensor repeats, int dim=None, *, int output_size=None",
       record_repeat_by_counts},
      {"torch.repeat_interleave", "Tensor repeats", record_repeat_by_counts},
  };
}

}  // namespace dy2st::frameworks::torch
