#include "frameworks/formulas/float_parts.h"

#include <cmath>
#include <cstdint>

#include "frameworks/formulas/elementwise.h"

namespace dy2st::frameworks::formulas {
namespace {

struct Encoding {
  DType bits;
  int fraction_width, bias;
};

Encoding encoding(Value x) {
  switch (x.dtype()) {
    case DType::Float16: return {DType::Int16, 10, 15};
    case DType::BFloat16: return {DType::Int16, 7, 127};
    case DType::Float32: return {DType::Int32, 23, 127};
    default: return {DType::Int64, 52, 1023};
  }
}

Value bits_of(Value x) { return bitcast(x, encoding(x).bits); }
Value sign_mask(Value like) { return bits_of(scalar_like(like, -0.0)); }

// The exponent is that of a normal number of like's dtype.
Value power_of_two(Value exponent, Value like) {
  const Encoding format = encoding(like);
  const Value biased = cast(exponent + format.bias, format.bits);
  return bitcast(apply(Op::ShiftLeft, biased, scalar_like(biased, format.fraction_width)),
                 like.dtype());
}

}  // namespace

Value sign_bit(Value x) { return bits_of(x) < 0; }

Value copy_sign(Value x, Value sign) {
  const Value y = bitcast((bits_of(x) & ~sign_mask(x)) | (bits_of(sign) & sign_mask(x)), x.dtype());
  return with_gradient(y, x,
                       [&](Value g, Value) { return g * select(equal(x, 0), 0, detached(y / x)); });
}

Value next_after(Value x, Value towards) {
  const Value bits = bits_of(x);
  const Value moved = where(equal(x < towards, x > 0), bits + 1, bits - 1);
  const Value least = (bits_of(towards) & sign_mask(x)) | 1;
  const Value next = bitcast(where(equal(x, 0), least, moved), x.dtype());
  const Value y = where(is_nan(x), x, where(equal(x, towards) | is_nan(towards), towards, next));
  return with_gradient(y, x, [&](Value g, Value) { return select(equal(x, towards), 0, g); });
}

Value ldexp(Value x, Value exponent) {
  const int most = encoding(x).bias, least = 1 - most;
  const auto bounded = [&](Value n, int steps) {
    return at_most(at_least(n, steps * least), steps * most);
  };
  if (item_size(exponent.dtype()) < 4) exponent = cast(exponent, DType::Int32);
  const Value total = cast(bounded(exponent, 3), DType::Int32);
  // With the largest step last, a product that is rounded before the end underflows anyway.
  const Value last = bounded(total, 1), last_two = bounded(total, 2);
  return x * power_of_two(total - last_two, x) * power_of_two(last_two - last, x) *
         power_of_two(last, x);
}

Value ldexp_of_fraction(Value x, Value exponent) {
  const Value half = apply(Op::ShiftRight, exponent, scalar_like(exponent, 1));
  return x * power_of_two(half, x) * power_of_two(exponent - half, x);
}

std::pair<Value, Value> frexp(Value x) {
  const Encoding format = encoding(x);
  const Value is_denormal = abs(x) < std::ldexp(1.0, 1 - format.bias);
  const Value bits = bits_of(where(is_denormal, x * std::ldexp(1.0, format.fraction_width), x));
  const Value field = bits_of(scalar_like(x, kInfinity));
  const Value fraction = bitcast((bits & ~field) | bits_of(scalar_like(x, 0.5)), x.dtype());
  const Value biased = cast(
      apply(Op::ShiftRight, bits & field, scalar_like(bits, format.fraction_width)), DType::Int32);
  const Value exponent =
      where(is_denormal, biased - format.fraction_width, biased) + 1 - format.bias;
  const Value is_special = equal(x, 0) | ~is_finite(x);
  const Value power = select(is_special, 0, exponent);
  const auto rule = [&](Value g, Value) { return ldexp(g, -power); };
  return {with_gradient(where(is_special, x, fraction), x, rule), power};
}

}  // namespace dy2st::frameworks::formulas
