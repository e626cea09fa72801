// Padding.
#include <algorithm>
#include <array>
#include <cmath>

#include "frameworks/formulas/indexing.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

Shape checked_amounts(const Args& args) {
  Shape amounts = args.ints("pad");
  require(amounts.size() % 2 == 0 && amounts.size() / 2 <= args.input().rank(),
          "the padding has the wrong length");
  for (Size amount : amounts) {
    cover(expect(amount > INT32_MIN) && expect(amount < INT32_MAX), "the padding is large");
  }
  return amounts;
}

// The amounts come in pairs, from the last axis backwards. A negative one crops.
Operand pad_with_constant(const Args& args, const Shape& amounts) {
  const Tensor& input = args.input();
  Array cropped = input;
  Shape low(input.rank()), high(input.rank());
  for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    const size_t axis = input.rank() - 1 - pair;
    const Size before = amounts[2 * pair], after = amounts[2 * pair + 1];
    low[axis] = happens(before < 0) ? 0 : before;
    high[axis] = happens(after < 0) ? 0 : after;
    const Size kept = input.shape()[axis] + (before - low[axis]) + (after - high[axis]);
    require(expect(kept >= 0), "more is cropped than there is");
    cropped.layout = sliced(cropped.layout, axis, low[axis] - before, kept);
  }
  const Value x = args.recording.read(cropped);
  // Without padding eager makes a copy, whose strides are those below if the input is contiguous.
  if (!is_surely_plain(cropped.layout) &&
      std::ranges::all_of(amounts, [](Size amount) { return happens(amount <= 0); })) {
    return args.result(x, preserved_strides(cropped.layout));
  }
  const double fill = args.has("value") ? args.real("value") : 0;
  cover(args.has("mode") || is_float(input.dtype) || std::abs(fill) < 0x1p53,
        "the value is no exact float");
  Shape shape = shape_of(x);
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += low[axis] + high[axis];
  check_shape(shape);
  const Value padded =
      pad(x, low, high, converted(graph::Scalar::of_float(DType::Float64, fill), input.dtype));
  return args.result(padded, strides_in(suggested_format(input.layout), shape_of(padded)));
}

// Crops first, and then wraps round what is left.
Value pad_circularly(Value x, size_t axis, Size before, Size after) {
  const Size low = max(before, 0), high = max(after, 0);
  const Size kept = x.shape()[axis] + (before - low) + (after - high);
  cover(expect(max(low, high) <= kept), "the padding wraps round more than once");
  x = slice(x, axis, low - before, kept);
  return concat(std::array{slice(x, axis, kept - low, low), x, slice(x, axis, 0, high)}, axis);
}

// Pads first, and then crops.
Value pad_from_edges(Value x, size_t axis, Size before, Size after, bool reflects) {
  const Size size = x.shape()[axis], length = size + before + after;
  const Size low = happens(before < 0) ? 0 : before, high = happens(after < 0) ? 0 : after;
  cover(expect(length > 0), "nothing is left");
  require(!reflects || expect(max(low, high) < size), "the padding is too wide");
  return slice((reflects ? pad_reflecting : pad_replicating)(x, axis, low, high), axis,
               low - before, length);
}

Operand record_pad(const Args& args) {
  const Tensor& input = args.input();
  const Shape amounts = checked_amounts(args);
  const size_t pairs = amounts.size() / 2;
  const std::string_view mode = args.text("mode");
  if (mode == "constant") return pad_with_constant(args, amounts);

  const bool is_circular = mode == "circular";
  require(is_circular || mode == "reflect" || mode == "replicate", "the mode is unknown");
  require(!args.has("value") || args.real("value") == 0, "this mode takes no value");
  const bool has_batch = input.rank() == pairs + 2;
  cover(pairs >= 1 && pairs <= 3 && (has_batch || input.rank() == pairs + 1) &&
            !is_empty(std::span(input.shape()).subspan(has_batch ? 1 : 0)) &&
            (is_circular || input.dtype != DType::Bool),
        "the input is not covered in this mode");
  // Eager wraps round by writing into views, and goes backwards through such a write only once.
  is_circular ? save_inner(args) : save(args, "input");
  Value x = args.value("input");
  for (size_t pair = 0; pair < pairs; ++pair) {
    const size_t axis = x.rank() - 1 - pair;
    const Size before = amounts[2 * pair], after = amounts[2 * pair + 1];
    x = is_circular ? pad_circularly(x, axis, before, after)
                    : pad_from_edges(x, axis, before, after, mode == "reflect");
  }
  cover(has_batch || is_circular || suggested_format(input.layout) == Format::Contiguous,
        "one image passes for a channels-last batch");
  const bool keeps_format = has_batch && !is_circular;
  return args.result(
      x,
      strides_in(keeps_format ? suggested_format(input.layout) : Format::Contiguous, shape_of(x)));
}

}  // namespace

Rows padding_rows() {
  return {
      {"_nn.pad", "Tensor input, Ints pad, str mode='constant', Scalar value=None", record_pad},
      {"constant_pad_nd", "Tensor input, Ints pad, Scalar value=0",
       [](const Args& a) { return pad_with_constant(a, checked_amounts(a)); }},
  };
}

}  // namespace dy2st::frameworks::torch
