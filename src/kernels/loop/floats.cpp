#include "kernels/loop/floats.h"

#include "kernels/loop/coefficients.h"
#include "kernels/loop/emitter.h"

namespace dy2st::kernels::loop {
namespace {

// clang-format off
constexpr Format kFloat32{
    23, 127, 89, 20, 11, 0x1p16,
    kExpTail32, kSinTail32, kAtanTail32, kErfcSlope32,
    kLn2Parts32, kPiParts32, kLog2EParts32, kLog10EParts32, kLog10Of2Parts32};
constexpr Format kFloat64{
    52, 1023, 710, 40, 28, 0x1p40,
    kExpTail64, kSinTail64, kAtanTail64, kErfcSlope64,
    kLn2Parts64, kPiParts64, kLog2EParts64, kLog10EParts64, kLog10Of2Parts64};
// clang-format on

// With this many coefficients, one chain of products keeps the processor waiting. The even and the
// odd powers then take one each.
constexpr size_t kShortestSplit = 12;

// Takes every `step`th coefficient.
Value horner(Value x, Numbers coefficients, size_t step) {
  size_t i = (coefficients.size() - 1) / step * step;
  Value sum = x.builder().constant(x.type(), coefficients[i]);
  for (; i > 0; i -= step) sum = fma(sum, x, coefficients[i - step]);
  return sum;
}

}  // namespace

const Format& format_of(Value x) {
  require(is_float32(x) || x.dtype() == DType::Float64, "a math function needs a float");
  return is_float32(x) ? kFloat32 : kFloat64;
}

Value with_exponent_field(Value field, Value like) {
  return bitcast(shift_left(field, format_of(like).mantissa_bits), like.dtype());
}

Value polynomial(Value x, Numbers coefficients) {
  if (coefficients.size() < kShortestSplit) return horner(x, coefficients, 1);
  // The first terms decide the rounding error, so they stay in one chain.
  const Value square = x * x, odd = horner(square, coefficients.subspan(3), 2);
  const Value rest = fma(odd, x, horner(square, coefficients.subspan(2), 2));
  return fma(fma(rest, x, coefficients[1]), x, coefficients[0]);
}

Value infinite_where(Value condition, Value x) {
  return select(condition, 1 / cast(~condition, x.dtype()), x);
}

Value invalid_where(Value condition, Value x) {
  return select(condition, sqrt(-cast(condition, x.dtype())), x);
}

Pair exact_product(Operand a, Operand b) {
  const Value high = a * b;
  return {high, fma(a, b, -high)};
}

Pair exact_ordered_sum(Value larger, Value smaller) {
  const Value high = larger + smaller;
  return {high, (larger - high) + smaller};
}

Pair exact_sum(Value a, Value b) {
  const Value high = a + b, share = high - a;
  return {high, (a - (high - share)) + (b - share)};
}

}  // namespace dy2st::kernels::loop
