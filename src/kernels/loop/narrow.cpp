#include "kernels/loop/narrow.h"

#include <cstdint>

#include "kernels/loop/emitter.h"
#include "kernels/loop/floats.h"

namespace dy2st::kernels::loop {
namespace {

constexpr int kDroppedBits = 16;  // A BFloat16 is the top of a Float32.

// A carry out of the mantissa gives the next exponent, up to that of infinity.
Value round_to_bfloat16(Value x) {
  constexpr int32_t kLastKept = 1 << kDroppedBits, kNaN = 0x7FC00000;
  const Value is_odd = shift_right(bits(x), kDroppedBits) & 1;
  const Value rounded = (bits(x) + (kLastKept / 2 - 1) + is_odd) & -kLastKept;
  return bitcast(select(is_nan(x), kNaN, rounded), DType::Float32);
}

int spare_bits(DType dtype) {
  return static_cast<int>(8 * (item_size(widened(dtype)) - item_size(dtype)));
}

int64_t largest_unsigned(DType dtype) { return (int64_t{1} << 8 * item_size(dtype)) - 1; }

Value wrap(Value x, DType dtype) {
  const int spare = spare_bits(dtype);
  if (spare == 0) return x;
  if (is_unsigned(dtype)) return x & largest_unsigned(dtype);
  return shift_signed(shift_left(x, spare), spare);
}

}  // namespace

Value cast_narrow(Value x, DType dtype) {
  require(x.dtype() != DType::UInt64 || !is_float(dtype), "a UInt64 is cast as if signed");
  require(dtype != DType::UInt64 || !is_float(x.dtype()), "a cast to UInt64 is as if signed");
  const Value wide = cast(x.held(), widened(dtype));
  if (!is_narrow(dtype)) return wide;
  if (!is_float(dtype)) return wrap(wide, dtype).named(dtype);
  if (dtype == DType::BFloat16) return round_to_bfloat16(wide).named(dtype);
  return emit(Opcode::RoundToHalf, wide.type(), {wide}).named(dtype);
}

Value before_narrowing(Value x) {
  const DType dtype = x.dtype();
  if (!is_narrow(dtype)) return x;
  Emitter& emitter = x.emitter();
  const auto is = [&](Value value, Opcode op, int64_t constant) {
    return node_of(value).op == op && emitter.value(node_of(value).in[1]).as_int() == constant;
  };
  const Value inner = emitter.value(node_of(x).in[0]);
  if (is_float(dtype)) return node_of(x).op == Opcode::RoundToHalf ? inner : x;
  if (is(x, Opcode::And, largest_unsigned(dtype))) return inner;
  const int spare = spare_bits(dtype);
  const bool wraps = is(x, Opcode::ShiftSigned, spare) && is(inner, Opcode::ShiftLeft, spare);
  return wraps ? emitter.value(node_of(inner).in[0]) : x;
}

Value to_moved(Value x) {
  if (x.dtype() != DType::BFloat16) return cast(x.held(), moved_as(x.dtype()));
  return shift_right(bits(x.held()), kDroppedBits).named(DType::UInt16);
}

Value from_moved(Value moved, DType dtype) {
  if (dtype != DType::BFloat16) return cast(moved, dtype);
  return bitcast(shift_left(moved.held(), kDroppedBits), DType::Float32).named(dtype);
}

}  // namespace dy2st::kernels::loop
