// Functions that make arrays from numbers.
#include "frameworks/numpy/operators/creation.h"

#include <algorithm>
#include <array>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/numpy/float_errors.h"
#include "frameworks/numpy/operators/ufunc_calls.h"
#include "frameworks/numpy/strides.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;

Operand in_given_order(const Args& args, Value value) {
  return args.order("CF", 'C') == 'F' ? args.new_array(value, fortran_strides(shape_of(value)))
                                      : args.new_array(value);
}

Shape given_shape(const Args& args, Args::Name name = "shape") {
  const Shape shape = args.sizes(name);
  check_given_shape(args.graph(), shape);
  return shape;
}

Value fill_of(const Args& args, std::optional<int64_t> number, DType dtype, const Shape& shape) {
  if (number) return constant(args.graph(), graph::Scalar::of_int(dtype, *number), shape);
  // A sequence becomes an array before it is cast.
  const Operand& given = args["fill_value"];
  const Value value =
      values_as(args.recording,
                is_sequence(given) ? tensor_operand(args.as_array("fill_value")) : given, dtype);
  cover(fits_into(value.shape(), shape), "the value does not fit");
  return broadcast_to(value, shape);
}

Recorder filled_with(std::optional<int64_t> number) {
  return [=](const Args& args) {
    const DType dtype = args.has("dtype") ? *args.dtype()
                        : number          ? DType::Float64
                                          : args.array("fill_value").dtype();
    return in_given_order(args, fill_of(args, number, dtype, given_shape(args)));
  };
}

Recorder like_filled_with(std::optional<int64_t> number) {
  return [=](const Args& args) {
    const Tensor& a = args.as_array("a");
    const DType dtype = args.dtype().value_or(a.dtype);
    const char order = args.order("CFAK", 'K');
    if (!args.has("shape")) {
      return args.new_array(fill_of(args, number, dtype, a.shape()),
                            ordered_strides(a.layout, order));
    }
    cover(order != 'F' && is_c_contiguous(a.layout), "another shape is given in another order");
    return args.new_array(fill_of(args, number, dtype, given_shape(args)));
  };
}

// Beyond this, a float64 quotient could miscount.
constexpr int64_t kLargestBound = int64_t{1} << 50;

Size integer_range_length(Size start, Size stop, Size step) {
  for (const Size bound : {start, stop, step}) {
    cover(expect(bound > -kLargestBound) && expect(bound < kLargestBound), "a number is too large");
  }
  const Size sign = happens(step < 0) ? -1 : 1, span = sign * (stop - start), stride = sign * step;
  require(expect(stride > 0), "the step is zero");
  const Size count = (span + stride - 1) / stride;
  return !span.is_known_at_entry() ? max(count, 0) : span >= 0 ? count : 0;
}

Size real_range_length(Value start, Value stop, Value step) {
  constexpr int64_t kHint = 64;
  const Value span = stop - start, count = span / step;
  cover_at_run_time((abs(count) < kLargestBound) & (equal(span, 0) | ~equal(count, 0)) &
                        (maximum(maximum(abs(start), abs(stop)), abs(step)) < kLargestBound),
                    "a number is too large, or the step is zero");
  // The size may be used before the check has run.
  const Value length = cast(rounded(Op::Ceil, count), DType::Int64);
  return as_size(at_most(at_least(length, 0), kLargestBound), kHint, 0, kLargestBound);
}

// NumPy works on the arguments as they are, so a narrow scalar would round or wrap.
Operand wide_number(const Args& args, const Operand& given, bool takes_any_integer) {
  if (given.kind == Kind::Tensor) {
    const DType dtype = args.recording.tensor(given.tensor).dtype;
    cover(dtype == DType::Int64 || dtype == DType::Float64 ||
              (takes_any_integer && is_integer(dtype) && dtype != DType::UInt64),
          "an argument is a narrow scalar");
  }
  Operand number = as_scalar(args.recording, given);
  cover(as_int(number) || number_type(number) == DType::Float64, "an argument is no int or float");
  return number;
}

// The first two elements are computed as numbers, and the rest from them, in the array's dtype.
Operand record_arange(const Args& args) {
  graph::Graph& graph = args.graph();
  const bool has_start = args.has("start");
  const std::array bounds{
      has_start ? wide_number(args, args["start"], false) : int_operand(0),
      wide_number(args, args["stop"], !has_start),
      args.has("step") ? wide_number(args, args["step"], false) : int_operand(1)};
  const bool are_ints = std::ranges::all_of(bounds, [](auto& x) { return as_int(x).has_value(); });
  const DType kind = are_ints ? DType::Int64 : DType::Float64, dtype = args.dtype().value_or(kind);
  cover(is_integer(dtype) || dtype == DType::Float32 || dtype == DType::Float64,
        "the dtype is not covered");
  const auto bound = [&](size_t i) { return cast(number_value(graph, bounds[i]), kind); };
  const Shape shape{
      are_ints ? integer_range_length(*as_int(bounds[0]), *as_int(bounds[1]), *as_int(bounds[2]))
               : real_range_length(bound(0), bound(1), bound(2))};
  check_given_shape(graph, shape);
  const Value first = values_as(args.recording, bounds[0], dtype), i = iota(graph, shape, 0);
  const Value second = values_as(args.recording, number_operand(bound(0) + bound(2)), dtype);
  if (is_integer(dtype)) {
    const Value wide = cast(first, DType::Int64);
    return args.new_array(cast(i * (cast(second, DType::Int64) - wide) + wide, dtype));
  }
  const Value all = first + cast(i, dtype) * (second - first);
  const std::optional<graph::Scalar> known = as_constant(first);
  if (known && known->bits == 0 && are_ints) return args.new_array(all);
  return args.new_array(where(i < 2, where(i < 1, first, second), all));
}

Operand record_linspace(const Args& args) {
  const Value start = real_number(args, args["start"]), stop = real_number(args, args["stop"]);
  const Size count = args.size("num");
  auto [all, step] = evenly_spaced(start, stop, count, args.flag("endpoint"));
  const DType dtype = args.dtype().value_or(DType::Float64);
  if (is_integer(dtype)) all = rounded(Op::Floor, all);
  Operand samples = args.new_array(checked_cast(args.recording, all, dtype));
  return args.flag("retstep") ? tuple_operand({samples, args.result(step)}) : samples;
}

Operand record_logspace(const Args& args) {
  const Value start = real_number(args, args["start"]), stop = real_number(args, args["stop"]);
  const Value exponents =
      evenly_spaced(start, stop, args.size("num"), args.flag("endpoint")).samples;
  return deliver(args, compute(args.recording, "power",
                               {{real_number(args, args["base"])}, in_c_order(exponents)}));
}

// Column minus row minus the argument `k`.
Value past_diagonal(const Args& args, Size rows, Size columns) {
  const Size k = args.has("k") ? args.size("k") : 0;
  check_given_shape(args.graph(), {rows, columns});
  cover(expect(k > INT32_MIN) && expect(k < INT32_MAX), "k is too large");
  return diagonal_number(args.graph(), rows, columns) - as_value(args.graph(), k);
}

template <bool fills_below>
Operand record_eye(const Args& args) {
  const Size rows = args.size("N");
  const Value past = past_diagonal(args, rows, args.has("M") ? args.size("M") : rows);
  // With a dtype of None, np.tri gives float64 as well.
  return in_given_order(
      args, cast(fills_below ? past <= 0 : equal(past, 0), args.dtype().value_or(DType::Float64)));
}

template <bool keeps_upper>
Operand record_triangle(const Args& args) {
  const ArrayLike m = args.array("m");
  cover(m.rank() >= 2, "the array has no matrices");
  const Shape matrix(m.shape().end() - 2, m.shape().end());
  const Value past = past_diagonal(args, matrix[0], matrix[1]);
  const std::array operands{Layout{matrix, contiguous_strides(matrix)}, m.layout};
  return args.new_array(select(keeps_upper ? past < 0 : past > 0, 0, m.value),
                        elementwise_strides(m.shape(), operands));
}

Operand record_diag(const Args& args) {
  const Tensor& v = args.as_array("v");
  const Size k = args.size("k");
  cover(expect(k > INT32_MIN) && expect(k < INT32_MAX), "k is too large");
  if (v.rank() == 2) return args.view(v, diagonal_of(v.layout, 0, 1, k), true);
  require(v.rank() == 1, "the array is neither a vector nor a matrix");
  const bool is_below = happens(k < 0);
  const Value padded = pad(args.recording.read(v), {0}, {is_below ? -k : k}, {v.dtype, 0});
  const Value past = past_diagonal(args, padded.shape()[0], padded.shape()[0]);
  return args.new_array(select(~equal(past, 0), 0, with_unit_axes(padded, 0, is_below ? 0 : 1)));
}

Operand record_meshgrid(const Args& args) {
  const std::string_view indexing = args.text("indexing");
  require(indexing == "xy" || indexing == "ij", "the indexing is unknown");
  const std::vector<Operand>& items = args["xi"].items;
  Shape shape(items.size());
  std::vector<Value> grids;
  for (size_t i = 0; i < items.size(); ++i) {
    const size_t axis = indexing == "xy" && items.size() > 1 && i < 2 ? 1 - i : i;
    const Value vector = flattened(array_like(args.recording, items[i]).value);
    shape[axis] = vector.shape()[0];
    grids.push_back(with_unit_axes(vector, axis, items.size() - 1 - axis));
  }
  check_given_shape(args.graph(), shape);
  std::vector<Operand> results;
  for (const Value grid : grids) {
    results.push_back(args.new_array(args.flag("sparse") ? grid : broadcast_to(grid, shape)));
  }
  return tuple_operand(std::move(results));
}

template <DType usual>
Operand record_indices(const Args& args) {
  const Shape shape = given_shape(args, "dimensions");
  const DType dtype = args.dtype().value_or(usual);
  cover(is_sequence(args["dimensions"]) && !shape.empty() &&
            (dtype == DType::Float64 || (is_integer(dtype) && item_size(dtype) > 1)),
        "there are no dimensions, or the dtype is not covered");
  std::vector<Value> grids;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    grids.push_back(with_unit_axes(cast(iota(args.graph(), shape, axis), dtype), 1, 0));
  }
  return args.new_array(concat(grids, 0));
}

}  // namespace

Value real_number(const Args& args, const Operand& given) {
  return cast(number_value(args.graph(), wide_number(args, given, true)), DType::Float64);
}

Spaced evenly_spaced(Value start, Value stop, Size count, bool has_end) {
  // Any smaller step might be reported to underflow.
  constexpr double kLeastStep = 1e-290;
  check_given_shape(*start.graph, {count});
  const Size steps = count - (has_end ? 1 : 0);
  cover(expect(steps > 0), "there is no step");
  const Value span = stop - start, step = span / size_like(span, steps);
  cover_at_run_time((maximum(abs(start), abs(stop)) < 1 / kLeastStep) &
                        (equal(span, 0) | (abs(step) > kLeastStep)),
                    "the range is too large or too small");
  const Value i = iota(*start.graph, {count}, 0), all = cast(i, DType::Float64) * step + start;
  return {has_end ? where(i < size_like(i, steps), all, stop) : all, step};
}

Rows creation_rows() {
  const std::string typed = ", Any dtype=None", ordered = typed + ", str order=None";
  const std::string like = ordered + ", bool subok=True, Any shape=None";
  const std::string matrix = "int N, int M=None, int k=0";
  return {
      {"np.zeros np.empty", "Any shape" + ordered, filled_with(0)},
      {"np.ones", "Any shape" + ordered, filled_with(1)},
      {"np.full", "Any shape, Any fill_value" + ordered, filled_with({})},
      {"np.zeros_like np.empty_like", "Any a, /" + like, like_filled_with(0)},
      {"np.ones_like", "Any a" + like, like_filled_with(1)},
      {"np.full_like", "Any a, Any fill_value" + like, like_filled_with({})},
      {"np.arange", "Operand stop, /, *" + typed, record_arange},
      {"np.arange", "Operand start, Operand stop, Operand step=None" + typed, record_arange},
      {"np.linspace",
       "Operand start, Operand stop, int num=50, bool endpoint=True, bool retstep=False" + typed,
       record_linspace},
      {"np.logspace",
       "Operand start, Operand stop, int num=50, bool endpoint=True, Operand base=10.0",
       record_logspace},
      {"np.eye", matrix + ordered, record_eye<false>},
      {"np.identity", "int N, /" + typed, record_eye<false>},
      {"np.tri", matrix + typed, record_eye<true>},
      {"np.tril", "Any m, int k=0", record_triangle<false>},
      {"np.triu", "Any m, int k=0", record_triangle<true>},
      {"np.diag", "Any v, int k=0", record_diag},
      {"np.meshgrid", "Rest xi, /, *, bool sparse=False, str indexing='xy'", record_meshgrid},
      {"np.indices", "Any dimensions", record_indices<DType::Int64>},
      {"np.indices", "Any dimensions, Any dtype", record_indices<DType::Float64>},
  };
}

}  // namespace dy2st::frameworks::numpy
