// Arithmetic that a machine may lack, written with what every machine has.
#include <bit>

#include "kernels/loop/emitter.h"
#include "kernels/loop/floats.h"
#include "kernels/loop/lanes.h"

namespace dy2st::kernels::loop {
namespace {

Value multiply_int64(Value a, Value b) {
  const auto low_product = [](Value x, Value y) { return emit(Opcode::MulLow, x.type(), {x, y}); };
  const Value high_a = low_product(shift_right(a, 32), b);
  const Value high_b = low_product(a, shift_right(b, 32));
  return low_product(a, b) + shift_left(high_a + high_b, 32);
}

// Each half is placed in the mantissa of a double, so that only their sum rounds.
Value int64_to_float64(Value x) {
  const auto bits = [](double number) { return float_to_bits(DType::Float64, number); };
  const Value low = bitcast((x & 0xFFFFFFFF) | bits(0x1p52), DType::Float64);
  const Value high = bitcast(shift_right(x, 32) ^ bits(0x1p84 + 0x1p63), DType::Float64);
  return (high - (0x1p84 + 0x1p63 + 0x1p52)) + low;
}

// Bits that a double would round away are gathered into one, or the result would round twice.
Value int64_to_float32(Value x) {
  constexpr int64_t kLost = 0x7FF;
  const Value sticky = (x | ((x & kLost) + kLost)) & ~kLost;
  const Value is_exact = shift_right(x + (int64_t{1} << 53), 54) == 0;
  return cast(int64_to_float64(select(is_exact, x, sticky)), DType::Float32);
}

// Of a Float64 below 2^51: the low bits of the sum hold the integer.
Value truncate_small(Value x) {
  const double rounder = format_of(x).rounder();
  return bits(round(x, Rounding::TowardZero) + rounder) - float_to_bits(DType::Float64, rounder);
}

Value float_to_int64(Value x) {
  Builder& builder = x.builder();
  const Variable result = builder.variable(truncate_small(cast(x, DType::Float64)));
  builder.if_rarely(~all(abs(x) < 0x1p51), [&] {
    result.set(
        map_in_parts(DType::Int64, 1, x, {}, [](Value a, Value) { return cast(a, DType::Int64); }));
  });
  return result.get();
}

Value expand_conversion(Value x, DType to) {
  if (to == DType::Int64) return is_float(x.dtype()) ? float_to_int64(x) : Value();
  if (x.dtype() != DType::Int64 || !is_float(to)) return {};
  return to == DType::Float64 ? int64_to_float64(x) : int64_to_float32(x);
}

// A little over a / b, or 0 if b is, for whole Float64s of up to kQuickBits. The excess outweighs
// the rounding, and is less than the way to the next integer. The division leaves a loop when b
// can.
constexpr int kQuickBits = 48;
Value generous_quotient(Value a, Value b) {
  const Value is_zero = b == 0;
  return a * select(is_zero, 0, (1 + 0x1p-50) / select(is_zero, 1, b));
}

Value divide_int32_vectors(Value a, Value b) {
  return cast(generous_quotient(cast(a, DType::Float64), cast(b, DType::Float64)), DType::Int32);
}

Value divide_int64_vectors(Value a, Value b) {
  Builder& builder = a.builder();
  constexpr int64_t kBias = int64_t{1} << (kQuickBits - 1);
  const auto as_float = [](Value x) {
    const Value mantissa = (x + kBias) & (2 * kBias - 1);
    return bitcast(mantissa | float_to_bits(DType::Float64, 0x1p52), DType::Float64) -
           (0x1p52 + kBias);
  };
  const Variable result =
      builder.variable(truncate_small(generous_quotient(as_float(a), as_float(b))));
  builder.if_rarely(any(shift_right((a + kBias) | (b + kBias), kQuickBits) != 0),
                    [&] { result.set(map_in_parts(DType::Int64, 1, a, b, divide_integers)); });
  return result.get();
}

// For a divisor above 2 that is no power of two. The factor is 2^(63 + width) / divisor, rounded
// up, so a negative dividend's product lies just under its quotient, and rounds down once too
// often.
Value divide_by_constant(Value a, int64_t divisor) {
  __extension__ using Wide = unsigned __int128;
  const int width = std::bit_width<uint64_t>(divisor);
  const auto factor = static_cast<int64_t>((Wide{1} << (63 + width)) / divisor + 1);
  const Value x = cast(a, DType::Int64);
  // As a signed number, the factor is 2^64 too small.
  const Value high = emit(Opcode::MulHigh, x.type(), {x, x.builder().int64(factor)}) + x;
  return cast(shift_signed(high, width - 1) + shift_right(x, 63), a.dtype());
}

}  // namespace

Value map_in_parts(DType result, int lanes, Value a, Value b,
                   const std::function<Value(Value, Value)>& body) {
  if (a.lanes() == lanes) return body(a, b);
  Builder& builder = a.builder();
  const Value first = a.emitter().scratch(0, a.type().bytes()),
              second = a.emitter().scratch(1, a.type().bytes());
  const Value out = a.emitter().scratch(2, a.type().with(result).bytes());
  const Type part{a.dtype(), lanes};
  builder.store({first}, a);
  if (b) builder.store({second}, b);
  builder.for_range(0, a.lanes(), lanes, [&](Value i) {
    const Value x = builder.load(part, {first, i});
    builder.store({out, i}, body(x, b ? builder.load(part, {second, i}) : Value()));
  });
  return builder.load(a.type().with(result), {out});
}

Value expand(Emitter& emitter, const Node& node) {
  const Value a = emitter.value(node.in[0]), b = emitter.value(node.in[1]);
  const bool lacks_int64 = node.type.is_vector() && !emitter.machine().has_int64_ops;
  if (node.op == Opcode::Lesser || node.op == Opcode::Greater) {
    // The instructions raise a flag for a NaN, and comparisons do not.
    const bool is_lacking = is_float(node.type.dtype)
                                ? emitter.machine().is_watched
                                : lacks_int64 && node.type.dtype == DType::Int64;
    return is_lacking ? select(node.op == Opcode::Lesser ? a < b : a > b, a, b) : Value();
  }
  if (!lacks_int64) return {};
  if (node.op == Opcode::Convert) return expand_conversion(a, node.type.dtype);
  if (node.type.dtype != DType::Int64) return {};
  switch (node.op) {
    case Opcode::Mul: return multiply_int64(a, b);
    case Opcode::ShiftSigned: {
      const Value sign = shift_right(INT64_MIN, b);
      return (shift_right(a, b) ^ sign) - sign;
    }
    default: return {};
  }
}

Value divide_integers(Value a, Value b) {
  const std::optional<int64_t> divisor = b.as_int();
  if (divisor == 0) return b;
  if (divisor == 1) return a;
  if (divisor > 0 && std::has_single_bit<uint64_t>(*divisor)) {
    const int width = 8 * static_cast<int>(item_size(a.dtype()));
    const int shift = std::countr_zero<uint64_t>(*divisor);
    return shift_signed(a + shift_right(shift_signed(a, width - 1), width - shift), shift);
  }
  if (a.type().is_vector()) {
    return a.dtype() == DType::Int32 ? divide_int32_vectors(a, b) : divide_int64_vectors(a, b);
  }
  if (divisor > 0) return divide_by_constant(a, *divisor);
  // The instruction may trap for these two divisors, and for both the quotient is the product.
  const Value may_trap = (b == 0) | (b == -1);
  return select(may_trap, a * b, emit(Opcode::Div, a.type(), {a, select(may_trap, 1, b)}));
}

}  // namespace dy2st::kernels::loop
