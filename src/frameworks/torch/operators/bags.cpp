// embedding_bag: a reduction of each of several runs of rows from a table.
#include <array>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/recurrent.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/formulas/scatters.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/layers.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

enum class BagMode { Sum, Mean, Max };

// Of rows [count, width]. A bag that keeps none gives zeros.
Value reduce_bag(BagMode mode, Value rows, Value is_kept) {
  const Value count = cast(count_nonzero(is_kept, {0}), rows.dtype());
  if (mode == BagMode::Max) {
    // Eager keeps a NaN only if it comes first.
    check(~is_nan(rows));
    const auto lowest = graph::Scalar::of_float(rows.dtype(), -kInfinity);
    const Value never_empty = pad(select(~is_kept, -kInfinity, rows), {1, 0}, {0, 0}, lowest);
    return select(equal(count, 0), 0, reduced(Op::Amax, never_empty, {0}));
  }
  const Value total = sum(select(~is_kept, 0, rows), {0});
  return mode == BagMode::Mean ? total / at_least(count, 1) : total;
}

// The other three results serve the backward pass, and what they hold depends on eager's kernel.
Operand with_unused_results(const Args& args, BagMode mode, Value bags) {
  const Tensor& weight = args.tensor("weight");
  const Size count = args.tensor("indices").shape()[0], offsets = args.tensor("offsets").shape()[0];
  const bool is_plain_sum =
      mode == BagMode::Sum && weight.dtype != DType::Float64 && weight.layout.strides[1] == 1 &&
      !args.has("padding_idx") &&
      (!args.has("per_sample_weights") || args.tensor("per_sample_weights").layout.strides[0] == 1);
  const Shape sizes{mode == BagMode::Sum && !weight.traits.requires_grad ? offsets
                                                                         : bags.shape()[0]};
  const bool is_wide =
      args.tensor("indices").dtype == DType::Int64 || args.tensor("offsets").dtype == DType::Int64;
  std::vector<Operand> results{args.result(bags)};
  for (const Shape& shape :
       {Shape{is_plain_sum ? 0 : count}, sizes, mode == BagMode::Max ? shape_of(bags) : sizes}) {
    const Value unknown = constant(args.graph(), {is_wide ? DType::Int64 : DType::Int32, 0}, shape);
    const Value never = constant(args.graph(), {DType::Bool, 0});
    results.push_back(
        tensor_operand(args.recording.allocate(unknown, contiguous_strides(shape), never)));
  }
  return tuple_operand(std::move(results));
}

Value positions(const Args& args, Args::Name name) {
  const Tensor& tensor = args.tensor(name);
  cover(tensor.rank() == 1 && (tensor.dtype == DType::Int64 || tensor.dtype == DType::Int32),
        "the indices or the offsets are not a vector of ints");
  return cast(args.value(name), DType::Int64);
}

// The same sums or means with no loop, which is how they are differentiated.
Value scattered_bags(BagMode mode, Value rows, Value is_kept, Value bounds) {
  const Size count = rows.shape()[0], bags = bounds.shape()[0] - 1;
  const Value bag =
      cumsum(sums_by_bin(slice(bounds, 0, 1, bags), scalar_like(bounds, 1), count), 0);
  const Value kept = select(~with_unit_axes(is_kept, 0, 1), 0, rows);
  const Value sums =
      scatter_slices(zeros(rows, {bags, rows.shape()[1]}), 0, bag, kept, Combine::Add);
  if (mode == BagMode::Sum) return sums;
  return sums /
         with_unit_axes(at_least(sums_by_bin(bag, cast(is_kept, rows.dtype()), bags), 1), 0, 1);
}

Operand record_embedding_bag(const Args& args) {
  const Value table = args.floats("weight");
  cover(table.rank() == 2 && !is_empty(table.shape()), "the weight is empty or not a matrix");
  require(args.integer("mode") >= 0 && args.integer("mode") <= 2, "the mode is unknown");
  const auto mode = static_cast<BagMode>(args.integer("mode"));
  const Value indices = checked_index(positions(args, "indices"), table.shape()[0]);
  const Size count = indices.shape()[0];
  Value is_kept = constant(args.graph(), {DType::Bool, 1}, {count});
  if (args.has("padding_idx")) {
    const Size padding = args.size("padding_idx"), size = table.shape()[0];
    require(expect(padding >= -size) && expect(padding < size), "padding_idx is out of range");
    is_kept = not_equal(indices, as_value(args.graph(), padding < 0 ? padding + size : padding));
  }
  std::optional<Value> factors;
  if (args.has("per_sample_weights")) {
    require(mode == BagMode::Sum, "only a sum has weights");
    factors = parameter(args, "per_sample_weights", table, {count});
  }

  Value bounds = positions(args, "offsets");
  const Value end = reshape(as_value(args.graph(), count), {1});
  if (!args.flag("include_last_offset")) bounds = concat(std::array{bounds, end}, 0);
  const Size bags = bounds.shape()[0] - 1;
  cover(expect(bags > 0), "there are no bags");
  check(equal(slice(bounds, 0, 0, 1), 0) & equal(slice(bounds, 0, bags, 1), end));
  const Value reduced_bags = fill_pieces(
      args.recording.memory.flow, bounds, count, zeros(table, {bags, table.shape()[1]}),
      [&](Size bag, Size first, Size length, Value result) {
        const auto column = [&](Value all) {
          return with_unit_axes(slice(all, 0, first, length), 0, 1);
        };
        const Value rows = take(table, 0, slice(indices, 0, first, length));
        return with_rows(
            result, bag,
            reduce_bag(mode, factors ? rows * column(*factors) : rows, column(is_kept)));
      });
  if (!needs_gradient(args, "weight") && !needs_gradient(args, "per_sample_weights")) {
    return with_unused_results(args, mode, reduced_bags);
  }
  cover(mode != BagMode::Max && !args.flag("sparse") && !args.flag("scale_grad_by_freq"),
        "this gradient is not covered");
  const Value rows = take(table, 0, indices);
  const Value same =
      scattered_bags(mode, factors ? rows * with_unit_axes(*factors, 0, 1) : rows, is_kept, bounds);
  return with_unused_results(args, mode, differentiated_as(reduced_bags, same));
}

}  // namespace

Rows bag_rows() {
  return {
      {"embedding_bag",
       "Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, "
       "bool sparse=False, Tensor per_sample_weights=None, bool include_last_offset=False, int "
       "padding_idx=None",
       record_embedding_bag}};
}

}  // namespace dy2st::frameworks::torch
