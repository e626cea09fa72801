// Sorting, and what is found by sorting. NumPy's own sorts are very fast, and only they know how an
// unstable one orders ties, so most of these are library calls.
#include "frameworks/formulas/sorting.h"

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/formulas/scatters.h"
#include "frameworks/numpy/calls.h"
#include "frameworks/numpy/casting.h"
#include "frameworks/numpy/float_errors.h"
#include "frameworks/numpy/strides.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;

// Whether sorting positions here costs less than having NumPy sort the values.
bool is_small(Value x) {
  constexpr int64_t kMostElements = 200;
  return graph::element_count(x.shape()).hint() <= kMostElements && !is_complex(x.dtype());
}

bool is_stable(const Args& args) {
  require(!args.has("kind") || !args.has("stable"), "both kind and stable are given");
  if (!args.has("kind")) return args.flag("stable");
  const std::string_view kind = args.text("kind");
  cover(kind == "stable" || kind == "mergesort" || kind == "quicksort" || kind == "heapsort",
        "the kind is unknown");
  return kind == "stable" || kind == "mergesort";
}

// Calls a method that rearranges an array in place, on a copy of x.
Value rearranged(const Args& args, const char* method, Value x, std::vector<Operand> rest) {
  Recording& recording = args.recording;
  const Ref callable =
      Ref::borrow(reinterpret_cast<PyObject*>(recording.library.array_type)).attr(method);
  rest.insert(rest.begin(), args.new_array(x));
  return call_numpy(recording, {.name = method,
                                .call = {callable.get(), rest},
                                .results = {expected(recording, x.dtype(), shape_of(x))},
                                .written = 0})[0];
}

Value stably_sorted(Value x, size_t axis) {
  const Value rows = swap_with_last(x, axis);
  return swap_with_last(take_along(rows, x.rank() - 1, argsort(rows, false)), axis);
}

Value sorted(const Args& args, Value x, size_t axis) {
  const bool keeps_ties = is_stable(args);
  if (is_small(x)) {
    const Value rows = swap_with_last(x, axis);
    if (!keeps_ties) check(has_settled_zeros(rows, rows));
    return stably_sorted(x, axis);
  }
  std::vector rest{size_operand(axis)};
  if (args.has("kind")) rest.push_back(args["kind"]);
  if (args.flag("stable"))
    rest.push_back(constant_operand(Ref::checked(PyUnicode_FromString("stable"))));
  return rearranged(args, "sort", x, rest);
}

Value partitioned(const Args& args, Value x, size_t axis) {
  return rearranged(args, "partition", x, {args["kth"], size_operand(axis)});
}

using Arranger = Value (*)(const Args&, Value, size_t);

Recorder into_copy(Arranger arrange) {
  return [=](const Args& args) {
    const auto [x, axis] = args.along_axis();
    const Value result = arrange(args, x, axis);
    return args.has("axis") ? args.new_array(result, like_strides(args.array("a").layout))
                            : args.new_array(result);
  };
}

Recorder in_place(Arranger arrange) {
  return [=](const Args& args) {
    const auto [x, axis] = args.along_axis();
    args.recording.write(args.tensor("a"), arrange(args, x, axis));
    return constant_operand(Py_None);
  };
}

Operand positions_by_library(const Args& args) {
  return call_as_given(args,
                       {expected(args.recording, DType::Int64, shape_of(args.along_axis().first))});
}

Operand record_argsort(const Args& args) {
  const auto [x, axis] = args.along_axis();
  // NumPy sorts narrow integers by counting.
  const bool is_counted = item_size(x.dtype()) <= 2 && !is_float(x.dtype()) && !is_small(x);
  if (!is_stable(args) || is_complex(x.dtype()) || is_counted) return positions_by_library(args);
  return args.new_array(swap_with_last(argsort(swap_with_last(x, axis), false), axis));
}

Operand record_lexsort(const Args& args) {
  const Shape shape = args.array("keys").shape();
  cover(shape.size() == 2, "the keys are no vectors");
  return call_as_given(args, {expected(args.recording, DType::Int64, {shape[1]})});
}

// The runs that narrow integers would have if they were sorted, but for their numbers.
Runs runs_by_counting(Value x) {
  const auto [least, most] = x.dtype() == DType::Bool ? IntegerRange{0, 1} : range_of(x.dtype());
  const Value first = int64_constant(*x.graph, least);
  const Value counts =
      sums_by_bin(cast(x, DType::Int64) - first, int64_constant(*x.graph, 1), most - least + 1);
  const Value found = nonzero_positions(counts);
  return {cast(found + first, x.dtype()), take(counts, 0, found)};
}

Operand record_unique(const Args& args) {
  const ArrayLike a = args.array("ar");
  cover(!is_complex(a.dtype()) && a.rank() > 0, "the array is complex, or has no dimensions");
  const Value x = flattened(a.value);
  if (is_float(x.dtype())) {
    check(~is_nan(x));
    check(has_settled_zeros(x, x));
  }
  const bool needs_order = args.flag("return_index") || args.flag("return_inverse");
  const Value order = argsort(x, false);
  const bool is_counted = !is_float(x.dtype()) && item_size(x.dtype()) <= 2 &&
                          8 * x.shape()[0].hint() >= int64_t{1} << 8 * item_size(x.dtype());
  const Runs runs = needs_order  ? runs_of(take(x, 0, order))
                    : is_counted ? runs_by_counting(x)
                                 : runs_of(sorted(args, x, 0));
  std::vector results{args.new_array(runs.values)};
  if (args.flag("return_index")) {
    results.push_back(args.new_array(take(order, 0, cumsum(runs.lengths, 0) - runs.lengths)));
  }
  if (args.flag("return_inverse")) {
    const Value numbers = with_unit_axes(runs.numbers, 0, 1);
    const Value inverse =
        scatter(constant_like(numbers, 0), order, numbers, graph::Combine::Replace);
    results.push_back(args.new_array(reshape(inverse, a.shape())));
  }
  if (args.flag("return_counts")) results.push_back(args.new_array(runs.lengths));
  return results.size() == 1 ? results[0] : tuple_operand(std::move(results));
}

Value short_median(Recording& recording, Value x, size_t axis) {
  const Size size = x.shape()[axis];
  const Value all = cast(stably_sorted(x, axis), is_float(x.dtype()) ? x.dtype() : DType::Float64);
  const auto at = [&](Size position) { return slice(all, axis, position, 1); };
  // As any mean, it starts from +0.0.
  const Value low = at((size - 1) / 2) + 0.0, last = at(size - 1);
  cover_underflow(recording);
  const Value is_odd = as_value(*x.graph, size % 2 == 1);
  const Value total = watched(recording, Op::Add, low, select(is_odd, 0, at(size / 2)));
  const Value middle = where(is_odd, total, total / 2);
  return where(is_nan(last), last, middle);
}

// What the function gives for a vector of a's dtype, and a `q` of the type of the one given.
DType statistic_dtype(const Args& args, DType dtype) {
  const Library& library = args.recording.library;
  const auto zeros = [&](DType of) {
    return invoke(library.core.attr("zeros"), make_int(1), library.object_for(of));
  };
  const Ref function = Ref::borrow(args.call.callable);
  Ref result;
  if (args.has("q")) {
    const ArrayLike q = args.array("q");
    result = invoke(function, zeros(dtype),
                    q.is_weak ? number_operand(constant(args.graph(), {q.dtype(), 0})).object
                              : zeros(q.dtype()));
  } else {
    result = invoke(function, zeros(dtype));
  }
  const std::optional<DType> found = library.dtype_named_by(result.attr("dtype").get());
  cover(found.has_value(), "the result's dtype is not that of an ordinary number");
  return *found;
}

Operand record_order_statistic(const Args& args) {
  Recording& recording = args.recording;
  const ArrayLike a = args.array("a");
  cover(a.rank() > 0 && !is_empty(a.shape()) && !is_complex(a.dtype()) && a.dtype() != DType::Bool,
        "the array is empty, or its dtype is not covered");
  const auto [x, axis] = args.along_axis();
  Layout kept = selected(args.has("axis") ? a.layout : Layout{shape_of(x), {1}}, axis, 0);
  Shape shape = args.has("q") ? args.array("q").shape() : Shape();
  const size_t leading = shape.size();
  cover(leading <= 1 && (kept.shape.size() <= 1 || is_c_contiguous(a.layout)),
        "q is a matrix, or the array is not contiguous");
  shape.insert(shape.end(), kept.shape.begin(), kept.shape.end());

  // NumPy spends long on each call and on each row.
  constexpr int64_t kMostLength = 32;
  const Size length = x.shape()[axis];
  Value value;
  if (!args.has("q") && (is_small(x) || length.hint() <= kMostLength) &&
      a.dtype() != DType::Float16) {
    value = reshape(short_median(recording, x, axis), shape);
  } else {
    std::vector given{args["a"], args["axis"]};
    if (args.has("q")) given.insert(given.begin() + 1, args["q"]);
    value = call_numpy(
        recording, {.name = std::string(args.name),
                    .call = {args.call.callable, given},
                    .results = {expected(recording, statistic_dtype(args, a.dtype()), shape)}})[0];
  }
  if (!args.flag("keepdims")) return args.result(value);
  const Tensor& result = recording.allocate(value, contiguous_strides(shape));
  Layout layout = result.layout;
  while (layout.shape.size() < leading + a.rank()) layout = with_axis(layout, leading + axis, 1, 0);
  return args.view(result, layout);
}

}  // namespace

Rows sorting_rows() {
  const std::string how = ", str kind=None, *, bool stable=None";
  const std::string reduced = ", int axis=None, *, bool keepdims=False";
  return {
      {"np.sort", "Any a, int? axis=-1" + how, into_copy(sorted)},
      {"array.sort", "Tensor a, /, int axis=-1" + how, in_place(sorted)},
      {"np.partition", "Any a, Dims kth, int? axis=-1", into_copy(partitioned)},
      {"array.partition", "Tensor a, Dims kth, /, int axis=-1", in_place(partitioned)},
      {"array.argsort np.argsort", "Any a, int? axis=-1" + how, record_argsort},
      {"array.argpartition np.argpartition", "Any a, Dims kth, int? axis=-1", positions_by_library},
      {"np.lexsort", "Any keys", record_lexsort},
      {"np.unique",
       "Any ar, bool return_index=False, bool return_inverse=False, bool return_counts=False",
       record_unique},
      {"np.median", "Any a" + reduced, record_order_statistic},
      {"np.percentile np.quantile", "Any a, Any q" + reduced, record_order_statistic},
  };
}

}  // namespace dy2st::frameworks::numpy
