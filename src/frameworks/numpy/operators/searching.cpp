// Functions that find each element's place among others, and count them there.
#include <algorithm>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/formulas/scatters.h"
#include "frameworks/formulas/sorting.h"
#include "frameworks/numpy/calls.h"
#include "frameworks/numpy/float_errors.h"
#include "frameworks/numpy/operators/creation.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;

// A vector without its last element, and without its first.
std::pair<Value, Value> neighbours(Value x) {
  const Size size = x.shape()[0], length = max(size - 1, 0);
  return {slice(x, 0, 0, length), slice(x, 0, size - length, length)};
}

Value element_at(Value vector, Size position) { return reshape(slice(vector, 0, position, 1), {}); }

// What a search of anything else gives depends on how it is made.
void demand_sorted(Value x) {
  const auto [earlier, later] = neighbours(x);
  demand(less_equal(earlier, later) | is_nan(later), "the vector is not sorted");
}

Value places_of(Value x, Value sorted, bool is_right) {
  return reshape(search(sorted, flattened(x), is_right), shape_of(x));
}

DType promoted(const Args& args, Value a, Value b) {
  return args.recording.library.promoted(a.dtype(), b.dtype());
}

Operand record_searchsorted(const Args& args) {
  // So many elements are seen to be in order in the time of one library call, or of one search.
  constexpr int64_t kPerCall = 2048, kPerKey = 64;
  const Value a = args.array("a").value, keys = args.array("v").value;
  const std::string_view side = args.text("side");
  require(a.rank() == 1 && (side == "left" || side == "right"), "an argument does not suit");
  const DType dtype = promoted(args, a, keys);
  if (is_complex(dtype) ||
      a.shape()[0].hint() > kPerCall + kPerKey * graph::element_count(keys.shape()).hint()) {
    return call_as_given(args, {expected(args.recording, DType::Int64, shape_of(keys))});
  }
  demand_sorted(cast(a, dtype));
  return args.result(places_of(cast(keys, dtype), cast(a, dtype), side == "right"));
}

Operand record_digitize(const Args& args) {
  const Value x = args.array("x").value, given = args.array("bins").value;
  const DType dtype = promoted(args, x, given);
  cover(given.rank() == 1 && expect(given.shape()[0] > 0) && !is_complex(dtype),
        "the bins are not covered");
  const Size count = given.shape()[0];
  // NumPy finds their direction as floats.
  const Value real = cast(given, DType::Float64);
  const Value rises = element_at(real, 0) <= element_at(real, count - 1);
  const Value bins = cast(where(rises, given, flip(given, {0})), dtype);
  demand(~is_nan(bins), "a bin's edge is NaN");
  demand_sorted(bins);
  const Value places = places_of(cast(x, dtype), bins, !args.flag("right"));
  return args.result(where(rises, places, size_like(places, count) - places));
}

Operand record_isin(const Args& args) {
  const Value x = args.array("element").value, candidates = args.array("test_elements").value;
  cover(x.rank() > 0, "the element has no dimensions");
  const DType dtype = promoted(args, x, candidates);
  const bool rounds = is_integer(x.dtype()) && is_integer(candidates.dtype()) && is_float(dtype);
  const Size count = graph::element_count(candidates.shape());
  // Up to this many, comparing each pair beats NumPy's table of integers, or its sort.
  const int64_t most = is_float(dtype) || graph::element_count(x.shape()).hint() < 1024 ? 64 : 6;
  if (rounds || args.flag("assume_unique") || !count.is_known_at_entry() || count > most) {
    return call_as_given(args, {expected(args.recording, DType::Bool, shape_of(x))});
  }
  const Value is_in = is_among(cast(x, dtype), cast(candidates, dtype));
  return args.new_array(args.flag("invert") ? ~is_in : is_in);
}

Operand record_bincount(const Args& args) {
  constexpr int64_t kMostBins = int64_t{1} << 31, kHint = 64;
  const Value given = args.array("x").value;
  const Size least = args.size("minlength");
  cover(given.rank() == 1 && given.dtype() != DType::UInt64 &&
            (is_integer(given.dtype()) || given.dtype() == DType::Bool) && expect(least >= 0) &&
            expect(least <= kMostBins),
        "an argument is not covered");
  const Value x = cast(given, DType::Int64);
  Value weights = scalar_like(x, 1);
  if (args.has("weights")) {
    weights = args.array("weights").value;
    // With no elements, NumPy gives integers whatever the weights.
    cover(match(weights.shape(), x.shape()) && !is_complex(weights.dtype()) && !is_empty(x.shape()),
          "the weights do not suit");
    weights = cast(weights, DType::Float64);
  }
  demand((x >= 0) & (x < kMostBins), "an element is negative or too large");
  const Value all = surely(x.shape()[0] > 0) ? x : pad(x, {0}, {1}, {DType::Int64, -1});
  const Value needed = at_most(reshape(reduce(Op::Amax, all, Axes{0}), {}), kMostBins - 1) + 1;
  const Size count = as_size(maximum(needed, size_like(x, least)), std::max(least.hint(), kHint),
                             least, kMostBins);
  return args.new_array(sums_by_bin(x, weights, count));
}

// The edges of equal bins over the argument `range`, or over all of x.
Value equal_edges(const Args& args, Value x, Size bins) {
  Value first, last;
  if (args.has("range")) {
    const Operand& range = args["range"];
    cover(is_sequence(range) && range.items.size() == 2, "the range is no pair");
    first = real_number(args, range.items[0]);
    last = real_number(args, range.items[1]);
  } else {
    cover(expect(x.shape()[0] > 0), "the array is empty");
    first = reshape(reduce(Op::Amin, x, Axes{0}), {});
    last = reshape(reduce(Op::Amax, x, Axes{0}), {});
  }
  const Value is_point = equal(first, last);
  first = where(is_point, first - 0.5, first);
  last = where(is_point, last + 0.5, last);
  // NumPy compares large integers exactly in some places.
  demand(maximum(abs(first), abs(last)) < 0x1p52, "the range is too large");
  const Value edges = evenly_spaced(first, last, bins + 1, true).samples;
  const auto [lower, upper] = neighbours(edges);
  demand(lower < upper, "the bins have no width");
  return edges;
}

// A guess from where x lies in the range, which rounding may put off by one bin.
Value equal_bin_of(Value x, Value edges) {
  const Size bins = edges.shape()[0] - 1;
  const Value first = element_at(edges, 0), last = element_at(edges, bins);
  const Value is_kept = (x >= first) & (x <= last), top = as_value(*x.graph, bins - 1);
  const Value fraction = (where(is_kept, x, first) - first) / (last - first);
  Value bin = minimum(cast(fraction * size_like(x, bins), DType::Int64), top);
  bin = where(x < take(edges, 0, bin), bin - 1, bin);
  bin = where(x >= take(edges, 0, bin + 1), minimum(bin + 1, top), bin);
  return select(~is_kept, -1, bin);
}

Operand record_histogram(const Args& args) {
  Recording& recording = args.recording;
  const ArrayLike a = args.array("a");
  cover(a.dtype() == DType::Float64 || is_integer(a.dtype()), "the dtype is not covered");
  const Value x = cast(flattened(a.value), DType::Float64);
  Value weights = int64_constant(args.graph(), 1), edges, bin;
  Operand given_edges = args["bins"];
  if (const std::optional<Size> bins = as_int(as_scalar(recording, given_edges))) {
    cover(expect(*bins > 0), "there are no bins");
    if (args.has("weights")) {
      const ArrayLike given = args.array("weights");
      cover(given.dtype() == DType::Float64 && match(given.shape(), a.shape()),
            "the weights are not covered");
      weights = flattened(given.value);
    }
    edges = equal_edges(args, x, *bins);
    bin = equal_bin_of(x, edges);
    given_edges = args.new_array(edges);
  } else {
    const Tensor& given = args.as_array("bins");
    cover(given.rank() == 1 && expect(given.shape()[0] > 1) && !args.has("weights") &&
              (given.dtype == DType::Float64 || given.dtype == DType::Int64),
          "the bins are not covered, or there are weights");
    // NumPy sorts the elements, which beats a search for each of many.
    constexpr int64_t kMostElements = 4096, kFewEdges = 4;
    cover(x.shape()[0].hint() <= kMostElements || given.shape()[0].hint() <= kFewEdges,
          "NumPy is faster for many elements in given bins");
    edges = cast(recording.read(given), DType::Float64);
    if (given.dtype == DType::Int64) demand(abs(edges) < 0x1p52, "an edge is too large");
    const auto [lower, upper] = neighbours(edges);
    demand(lower <= upper, "the edges are not sorted");
    bin = select(~(x <= element_at(edges, lower.shape()[0])), -1, places_of(x, lower, true) - 1);
    given_edges = tensor_operand(given);
  }
  Value counts = sums_by_bin(bin, weights, edges.shape()[0] - 1);
  // NumPy adds up the sums of blocks, and may report an error in that.
  if (args.has("weights")) demand(is_finite(counts), "a sum is not finite");
  if (args.flag("density")) {
    const auto [lower, upper] = neighbours(edges);
    const Value real = cast(counts, DType::Float64);
    const Value heights =
        watched(recording, Op::Div, real, watched(recording, Op::Sub, upper, lower));
    counts = watched(recording, Op::Div, heights, watched_sum(recording, real, {0}));
  }
  return tuple_operand({args.new_array(counts), given_edges});
}

}  // namespace

Rows searching_rows() {
  return {
      {"array.searchsorted np.searchsorted", "Any a, Any v, /, str side='left'",
       record_searchsorted},
      {"np.digitize", "Any x, Any bins, bool right=False", record_digitize},
      {"np.isin", "Any element, Any test_elements, bool assume_unique=False, bool invert=False",
       record_isin},
      {"np.bincount", "Any x, /, Any weights=None, int minlength=0", record_bincount},
      {"np.histogram", "Any a, Any bins=10, Any range=None, bool density=None, Any weights=None",
       record_histogram},
  };
}

}  // namespace dy2st::frameworks::numpy
