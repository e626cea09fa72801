// Operators that make tensors by counting.
#include <algorithm>
#include <array>
#include <numbers>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/torch/operators/factories.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// Beyond this, a float64 quotient could miscount.
constexpr int64_t kLargestBound = int64_t{1} << 50;

Size integer_range_length(Size start, Size end, Size step) {
  for (Size bound : {start, end, step}) {
    cover(expect(bound > -kLargestBound) && expect(bound < kLargestBound), "a number is too large");
  }
  const Size sign = happens(step < 0) ? -1 : 1, span = sign * (end - start), stride = sign * step;
  require(expect(stride > 0) && expect(span >= 0), "the step does not lead to the end");
  return (span + stride - 1) / stride;
}

Size real_range_length(Value start, Value end, Value step) {
  constexpr int64_t kHint = 64;
  const Value span = (end - start) / step;
  const Value largest = maximum(maximum(abs(start), abs(end)), maximum(abs(step), span));
  cover_at_run_time((span >= 0) & (largest < kLargestBound), "the step does not lead to the end");
  return as_size(cast(rounded(Op::Ceil, span), DType::Int64), kHint, 0, kLargestBound);
}

Operand record_arange(const Args& args) {
  const auto given = [&](Args::Name name, int64_t otherwise) {
    return args.has(name) ? args[name] : int_operand(otherwise);
  };
  const std::array bounds{given("start", 0), given("end", 0), given("step", 1)};
  DType kind = DType::Int64;
  for (const Operand& bound : bounds) kind = promoted(kind, number_type(bound).value());
  const DType dtype = chosen_dtype(args, kind);
  cover(dtype != DType::Bool && can_cast(kind, dtype), "the dtype is of a lower kind");
  for (const Operand& bound : bounds) args.value_as(bound, dtype);  // For the test of its range.

  const Value start = args.value_as(bounds[0], kind), step = args.value_as(bounds[2], kind);
  const auto size = [&](size_t i) {
    if (number_type(bounds[i]) == DType::Bool) return Size(pinned_number(bounds[i]).as_int());
    cover(as_int(bounds[i]).has_value(), "a number is too large");
    return *as_int(bounds[i]);
  };
  const Shape shape{is_float(kind) ? real_range_length(start, args.value_as(bounds[1], kind), step)
                                   : integer_range_length(size(0), size(1), size(2))};
  check_shape(shape);
  return unconnected(args, cast(cast(iota(args.graph(), shape, 0), kind) * step + start, dtype));
}

// In Float64, from bounds that are first rounded to `dtype`.
Value evenly_spaced(const Args& args, DType dtype) {
  const Shape shape{args.size("steps")};
  check_shape(shape);
  const Value start = cast(args.value_as(args["start"], dtype), DType::Float64);
  const Value end = cast(args.value_as(args["end"], dtype), DType::Float64);
  cover_at_run_time(is_finite(cast(end - start, dtype)), "the range is not finite");
  if (happens(shape[0] <= 1)) return broadcast_to(start, shape);
  const Value last = size_like(start, shape[0] - 1), step = (end - start) / last;
  // Each half counts from its own end, so that both ends are exact.
  const Value i = cast(iota(args.graph(), shape, 0), DType::Float64);
  return where(i < last / 2, start + step * i, end - step * (last - i));
}

// Integers would show how eager's build happens to round a step.
DType float_dtype(const Args& args) {
  const DType dtype = chosen_dtype(args, DType::Float64);
  cover(is_float(dtype), "the dtype is not floating point");
  return dtype;
}

Operand record_linspace(const Args& args) {
  const DType dtype = float_dtype(args);
  return unconnected(args, cast(evenly_spaced(args, dtype), dtype));
}

Operand record_logspace(const Args& args) {
  const DType dtype = float_dtype(args);
  const Value exponents = evenly_spaced(args, DType::Float64);
  return unconnected(
      args, cast(apply(Op::Pow, args.value_as(args["base"], DType::Float64), exponents), dtype));
}

Recorder cosine_window(double mean) {
  return [=](const Args& args) {
    const DType dtype = float_dtype(args);
    const Shape shape{args.size("window_length")};
    check_shape(shape);
    cover(expect(shape[0] > 1), "the window has fewer than two elements");
    const Value i = cast(iota(args.graph(), shape, 0), DType::Float64);
    const Value period = size_like(i, shape[0] - (args.flag("periodic") ? 0 : 1));
    return unconnected(args,
                       cast(mean - (1 - mean) * cos(i * (2 * std::numbers::pi / period)), dtype));
  };
}

Operand record_eye(const Args& args) {
  const DType dtype = chosen_dtype(args, DType::Float64);
  const Shape shape{args.size("n"), args.size(args.has("m") ? "m" : "n")};
  check_shape(shape);
  const Value number = diagonal_number(args.recording.graph(), shape[0], shape[1]);
  return unconnected(args, cast(equal(number, 0), dtype));
}

template <bool keeps_upper>
Operand record_triangle_indices(const Args& args) {
  constexpr int64_t kLongest = 64;  // Past this, eager is faster than a search of the matrix.
  const DType dtype = chosen_dtype(args, DType::Int64);
  const int64_t rows = args.integer("row"), columns = args.integer("col"),
                edge = args.integer("offset");
  cover((dtype == DType::Int64 || dtype == DType::Int32) && std::min(rows, columns) >= 0 &&
            std::max({rows, columns, edge}) <= kLongest && edge >= -kLongest,
        "the dtype or a size is not covered");
  int64_t count = 0;
  for (int64_t row = 0; row < rows; ++row) {
    count += std::clamp<int64_t>(keeps_upper ? columns - row - edge : row + edge + 1, 0, columns);
  }
  const Value number = diagonal_number(args.graph(), rows, columns),
              limit = size_like(number, edge);
  const Value places = with_unit_axes(
      nonzero(flattened(keeps_upper ? number >= limit : number <= limit), count), 1, 0);
  const Value width = size_like(places, columns), row = places / width;
  return unconnected(args, cast(concat(std::array{row, places - row * width}, 0), dtype));
}

}  // namespace

Rows range_rows() {
  const std::string options = factory_options();
  const std::string spaced = "Scalar start, Scalar end, int steps";
  const std::string window = "int window_length, bool periodic=True" + options;
  const std::string triangle = "int row, int col, int offset=0" + options;
  return {
      {"arange", "Scalar end" + options, record_arange},
      {"arange", "Scalar start, Scalar end, Scalar step=1" + options, record_arange},
      {"linspace", spaced + options, record_linspace},
      {"logspace", spaced + ", Scalar base=10.0" + options, record_logspace},
      {"hann_window", window, cosine_window(0.5)},
      {"hamming_window", window, cosine_window(0.54)},
      {"eye", "int n" + options, record_eye},
      {"eye", "int n, int m" + options, record_eye},
      {"tril_indices", triangle, record_triangle_indices<false>},
      {"triu_indices", triangle, record_triangle_indices<true>},
  };
}

}  // namespace dy2st::frameworks::torch
