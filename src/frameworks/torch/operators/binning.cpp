// Finding and counting the bins that elements fall into.
#include <algorithm>
#include <array>
#include <bit>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/formulas/scatters.h"
#include "frameworks/torch/operators/elementwise.h"
#include "frameworks/torch/operators/indexing.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// Takes eager's own steps, so that rows which hold NaN or are not sorted give its answers too.
Value bisect(Value rows, Value values, bool is_right) {
  const size_t last = rows.rank() - 1;
  const Size size = rows.shape()[last];
  // A few spare steps let one compile serve many sizes.
  const int steps = static_cast<int>(std::bit_width(static_cast<uint64_t>(size.hint()))) +
                    (size.is_constant() ? 0 : 2);
  cover(size.is_known_at_entry() && size < int64_t{1} << std::min(steps, 30),
        "the rows may be long");
  Value low = constant(*rows.graph, {DType::Int32, 0}, shape_of(values));
  Value high = low + size_like(low, size);
  for (int step = 0; step < steps; ++step) {
    const Value middle = apply(Op::ShiftRight, low + high, scalar_like(low, 1));
    const Value place = cast(middle, DType::Int64);
    const Value found = last == 0 ? take(rows, 0, place) : take_along(rows, last, place);
    const Value goes_up = (low < high) & ~(is_right ? values < found : values <= found);
    low = where(goes_up, middle + 1, low);
    high = where(goes_up, high, middle);
  }
  return low;
}

bool searches_right(const Args& args) {
  if (!args.has("side")) return args.flag("right");
  require(args.text("side") == "right" || (args.text("side") == "left" && !args.flag("right")),
          "side is unknown, or contradicts right");
  return args.text("side") == "right";
}

Operand search(const Args& args, Args::Name name) {
  for (Args::Name each : {name, Args::Name("input"), Args::Name("sorter")}) {
    cover(!args.has(each) || args[each].kind != Kind::Tensor ||
              is_contiguous(args.tensor(each).layout),
          "eager may warn of an operand that is not contiguous");
  }
  const std::array operands{&args[name], &args["input"]};
  const DType dtype = computation_type(args, Domain::Numbers, operands);
  Value rows = args.value_as(args[name], dtype);
  const Value values = args.value_as(args["input"], dtype);
  require(rows.rank() == 1 ||
              (rows.rank() > 1 && rows.rank() == values.rank() &&
               match(rows.shape().first(rows.rank() - 1), values.shape().first(rows.rank() - 1))),
          "the shapes do not agree");
  if (args.has("sorter")) {
    const Value order = args.value_of("sorter", DType::Int64);
    require(match(order.shape(), rows.shape()), "the sorter has another shape");
    check((order >= 0) &
          (order < size_like(order, rows.shape().back())));  // It raises on a GPU too.
    rows = take_along(rows, rows.rank() - 1, order);
  }
  return args.result(cast(bisect(rows, values, searches_right(args)),
                          args.flag("out_int32") ? DType::Int32 : DType::Int64));
}

Operand record_bucketize(const Args& args) {
  require(args.tensor("boundaries").rank() == 1, "the boundaries are not a vector");
  return search(args, "boundaries");
}

Operand record_bincount(const Args& args) {
  require(args.input().rank() == 1 && is_integer(args.input().dtype),
          "the input is not a vector of integers");
  const Size least = args.size("minlength");
  require(expect(least >= 0), "minlength is negative");
  check_given_shape(args.graph(), {least});
  const Value bins = args.value_as(args["input"], DType::Int64);
  Value weights = scalar_like(bins, 1);
  if (is_empty(bins.shape())) return args.result(broadcast_to(scalar_like(bins, 0), {least}));
  if (args.has("weights")) {
    const Tensor& given = args.tensor("weights");
    require(match(given.shape(), bins.shape()), "the weights have another shape");
    weights = args.value_as(args["weights"],
                            given.dtype == DType::Float32 ? DType::Float32 : DType::Float64);
  }
  return args.result(sums_by_bin(bins, weights, max(count_of_classes(bins), least)));
}

Operand record_histc(const Args& args) {
  const Value x = flattened(args.floats("input"));
  const Size count = args.size("bins");
  require(expect(count > 0), "there are no bins");
  check_given_shape(args.graph(), {count});
  Value low = args.value_as(args["min"], x.dtype()), high = args.value_as(args["max"], x.dtype());
  if (args.real("min") == args.real("max")) {
    if (!is_empty(x.shape())) {
      low = reshape(reduced(Op::Amin, x, {0}), {});
      high = reshape(reduced(Op::Amax, x, {0}), {});
    }
    const Value margin = cast(equal(low, high), x.dtype());
    low = low - margin;
    high = high + margin;
  }
  cover_at_run_time((low < high) & is_finite((high - low) * size_like(x, count)),
                    "the range is empty or not finite");
  const Value place = cast((x - low) * size_like(x, count) / (high - low), DType::Int64);
  const Value bins =
      select(~((x >= low) & (x <= high)), -1, minimum(place, size_like(place, count - 1)));
  return args.result(sums_by_bin(bins, scalar_like(x, 1), count));
}

}  // namespace

Rows binning_rows() {
  const std::string options = ", *, bool out_int32=False, bool right=False";
  return {
      {"searchsorted",
       "Tensor sorted_sequence, Operand input" + options + ", str side=None, Tensor sorter=None",
       [](const Args& a) { return search(a, "sorted_sequence"); }},
      {"bucketize", "Operand input, Tensor boundaries" + options, record_bucketize},
      {"bincount", "Tensor input, Tensor weights=None, int minlength=0", record_bincount},
      {"histc", "Tensor input, int bins=100, Scalar min=0, Scalar max=0", record_histc},
  };
}

}  // namespace dy2st::frameworks::torch
