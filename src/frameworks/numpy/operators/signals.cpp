// Convolution and interpolation of vectors. Neither reports floating-point errors.
#include "frameworks/formulas/complex.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/numpy/calls.h"
#include "frameworks/numpy/float_errors.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;

// The weights, which are no longer than the signal, slide along it.
Value correlation(Value signal, Value weights, std::string_view mode) {
  const Size width = weights.shape()[0];
  if (mode != "valid") {
    cover(mode == "same" || mode == "full", "the mode is unknown");
    const Size before = mode == "full" ? width - 1 : width / 2;
    const Size after = mode == "full" ? width - 1 : width - 1 - before;
    signal = pad(signal, {before}, {after}, graph::Scalar::of_int(signal.dtype(), 0));
    // NumPy does not multiply the padding.
    demand_finite(weights);
  }
  const Size count = signal.shape()[0] - width + 1;
  constexpr int64_t kMostSeparateTerms = 12;
  if (width.is_constant() && width <= kMostSeparateTerms) {
    Value total = scalar_like(signal, 0);
    for (int64_t i = 0; i < width.pin(); ++i) {
      const Value shifted = slice(signal, 0, i, count);
      total = total + shifted * slice(weights, 0, i, 1);
    }
    return total;
  }
  graph::IndexMap map(1, 2);
  map.step(0, 0) = map.step(0, 1) = 1;
  return reshape(sum(view(signal, {width, count}, map) * with_unit_axes(weights, 0, 1), {0}),
                 {count});
}

Operand record_correlation(const Args& args) {
  Value a = args.array("a").value, v = args.array("v").value;
  const DType dtype = args.recording.library.promoted(a.dtype(), v.dtype());
  cover(a.rank() == 1 && v.rank() == 1 && !is_empty(a.shape()) && !is_empty(v.shape()),
        "an operand is not a vector with elements");
  cover(dtype != DType::Bool && dtype != DType::Float16, "the dtype is bool or float16");
  const bool convolves = args.name == "convolve";
  a = cast(a, dtype);
  v = convolves ? cast(v, dtype) : conjugate(cast(v, dtype));
  const bool is_exchanged = happens(a.shape()[0] < v.shape()[0]);
  if (is_exchanged) std::swap(a, v);
  const Value result = correlation(a, convolves ? flip(v, {0}) : v, args.text("mode"));
  return args.result(is_exchanged && !convolves ? flip(result, {0}) : result);
}

Operand record_interp(const Args& args) {
  constexpr int64_t kFewKnots = 1024, kFewPoints = 64;
  const auto floats = [&](Args::Name name) {
    const Value x = args.array(name).value;
    cover(!is_complex(x.dtype()), "an operand is complex");
    return cast(x, DType::Float64);
  };
  const Value given = floats("x"), x = flattened(given), knots = floats("xp"),
              values = floats("fp");
  cover(knots.rank() == 1 && match(knots.shape(), values.shape()) && expect(knots.shape()[0] > 1),
        "the knots and their values are not two vectors of one length");
  const Size count = knots.shape()[0];
  // NumPy starts each search where the last one ended, and need not see that the knots are sorted.
  if (count.hint() > kFewKnots || x.shape()[0].hint() > kFewPoints) {
    return call_as_given(args, {expected(args.recording, DType::Float64, shape_of(given))});
  }
  const Value starts = slice(knots, 0, 0, count - 1), ends = slice(knots, 0, 1, count - 1);
  demand(starts <= ends, "the knots are not sorted");
  const Value slopes =
      (slice(values, 0, 1, count - 1) - slice(values, 0, 0, count - 1)) / (ends - starts);

  const Value place = search(slice(knots, 0, 1, count - 2), x, true);
  const Value knot = take(knots, 0, place), value = take(values, 0, place);
  const Value first = slice(knots, 0, 0, 1), last = slice(knots, 0, count - 1, 1);
  const Value final_value = slice(values, 0, count - 1, 1);
  const auto beyond = [&](Args::Name name, Value otherwise) {
    return args.has(name) ? floats(name) : otherwise;
  };
  Value y = where(equal(x, knot), value, take(slopes, 0, place) * (x - knot) + value);
  y = where(equal(x, last), final_value, y);
  y = where(x < first, beyond("left", slice(values, 0, 0, 1)), y);
  y = where(x > last, beyond("right", final_value), y);
  // Where a slope gives NaN, NumPy tries again from the other end.
  demand_finite(values);
  demand_finite(knots);
  demand(is_finite(slopes) | equal(starts, ends), "a slope is not finite");
  return args.result(reshape(y, shape_of(given)));
}

}  // namespace

Rows signal_rows() {
  return {
      {"np.convolve", "Any a, Any v, str mode='full'", record_correlation},
      {"np.correlate", "Any a, Any v, str mode='valid'", record_correlation},
      {"np.interp", "Any x, Any xp, Any fp, Scalar left=None, Scalar right=None", record_interp},
  };
}

}  // namespace dy2st::frameworks::numpy
