// Casts, and arithmetic on narrow dtypes.
#include "graph/narrow.h"

#include <algorithm>
#include <cmath>

#include "graph/autodiff/marks.h"
#include "graph/complex.h"
#include "graph/operands.h"

namespace dy2st::graph {
namespace {

Value top_bit(Value like) { return constant(*like.graph, {DType::Int64, INT64_MIN}); }
Value shift_left(Value x, int by) { return apply(Op::ShiftLeft, x, constant_like(x, by)); }
Value shift_right(Value x, int by) { return apply(Op::ShiftRight, x, constant_like(x, by)); }

// These take the bits of an Int64 for an unsigned number.
Value flip_top_bit(Value x) { return apply(Op::Xor, x, top_bit(x)); }

Value shift_in_zeros(Value x, Value by) {
  const Value filled = shift_left(apply(Op::ShiftRight, top_bit(x), by), 1);
  return apply(Op::ShiftRight, x, by) & ~filled;
}

Value halved(Value x) { return shift_in_zeros(x, constant_like(x, 1)); }

// Half of x is not negative, and twice its quotient is at most one too low.
Value unsigned_quotient(Value x, Value y) {
  const Value zero = constant_like(y, 0);
  const Value estimate = where(y < zero, zero, shift_left(halved(x) / y, 1));
  const Value is_low = flip_top_bit(y) <= flip_top_bit(x - estimate * y);
  return estimate + cast(is_low & apply(Op::Ne, y, zero), DType::Int64);
}

// The bit that halving drops still has its say in the rounding.
Value unsigned_to_float(Value x, DType dtype) {
  const Value is_large = x < 0;
  const Value y = cast(where(is_large, halved(x) | (x & 1), x), dtype);
  return where(is_large, y + y, y);
}

Value float_to_unsigned(Value x) {
  const Value is_large = x >= 0x1p63;
  const Value y = cast(where(is_large, x - 0x1p63, x), DType::Int64);
  return where(is_large, flip_top_bit(y), y);
}

// To Float32, with an inexact result made odd: rounding that to fewer digits is as rounding x.
Value rounded_to_odd(Value x) {
  const Value nearest = cast(x, DType::Float32), back = cast(nearest, DType::Float64);
  const Value went_up = apply(Op::Abs, x) < apply(Op::Abs, back);
  const Value truncated = bitcast(nearest, DType::Int32) - cast(went_up, DType::Int32);
  const Value odd = truncated | cast(apply(Op::Ne, x, back), DType::Int32);
  return with_gradient(bitcast(odd, DType::Float32), x, [](Value g, Value) { return g; });
}

// Whether x is sure to come back the same from a cast to `dtype`.
bool fits(Value x, DType dtype, int depth) {
  if (dtype == DType::UInt64) return true;
  const auto operands_fit = [&](size_t first) {
    return depth > 0 && std::ranges::all_of(x.graph->inputs(x.id).subspan(first), [&](NodeId id) {
             return fits({x.graph, id}, dtype, depth - 1);
           });
  };
  switch (op_of(x)) {
    case Op::Constant: {
      const Scalar c = x.graph->constant(x.id);
      return convert(convert(c, dtype), c.dtype).bits == c.bits;
    }
    case Op::Cast: return operand(x).dtype() == dtype || operand(x).dtype() == DType::Bool;
    case Op::Neg:
    case Op::Abs: return is_float(dtype) && operands_fit(0);
    case Op::Min:
    case Op::Max:
    case Op::And:
    case Op::Or:
    case Op::Xor: return operands_fit(0);
    case Op::Where: return operands_fit(1);
    default: return false;
  }
}

// Between two dtypes that kernels compute in, or between a narrow one and its wide one.
Value direct_cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (op_of(x) == Op::Cast) {
    const Value source = operand(x);
    constexpr int kDepth = 3;
    if (source.dtype() == dtype &&
        (is_narrow(dtype) || (is_narrow(x.dtype()) && fits(source, x.dtype(), kDepth)))) {
      return source;
    }
    // Every dtype holds a Bool exactly, so the step in between changes nothing.
    if (source.dtype() == DType::Bool && !is_narrow(dtype)) return cast(source, dtype);
  }
  return emit(*x.graph, {Op::Cast, {&x.id, 1}, {}, dtype});
}

// The 16 bits of a Float16, in an Int32.
Value bits_of_half(Value x) {
  const Value bits = bitcast(widen(x), DType::Int32), size = apply(Op::Abs, widen(x));
  const Value shifted = shift_right(bits & 0x7fffffff, 13);
  const Value finite =
      where(size < 0x1p-14, cast(size * 0x1p24, DType::Int32), shifted - (112 << 10));
  return (shift_right(bits, 16) & 0x8000) | where(size < HUGE_VAL, finite, shifted & 0x7fff);
}

// From an Int32 in which the sign of the 16 bits is extended.
Value half_of_bits(Value bits) {
  const Value size = bits & 0x7fff, shifted = shift_left(size, 13);
  const Value tiny = bitcast(cast(size, DType::Float32) * 0x1p-24, DType::Int32);
  const Value finite = where(size < 0x400, tiny, shifted + (112 << 23));
  const Value whole = where(size < 0x7c00, finite, shifted | 0x7f800000) | (bits & -0x1p31);
  return cast(bitcast(whole, DType::Float32), DType::Float16);
}

}  // namespace

Value cast(Value x, DType dtype) {
  const DType from = x.dtype(), wide = widened(dtype);
  if (from == dtype) return x;
  if (const auto c = as_constant(x)) return constant(*x.graph, convert(*c, dtype), shape_of(x));
  if (is_complex(dtype)) return on_parts([&](Value part) { return cast(part, wide); }, x);
  if (is_complex(from)) {
    const Value real = cast(real_part(x), dtype);
    return dtype == DType::Bool ? real | cast(imaginary_part(x), dtype) : real;
  }
  x = direct_cast(x, widened(from));
  if (from == DType::UInt64 && is_float(dtype)) {
    x = unsigned_to_float(x, wide);
  } else if (is_float(from) && dtype == DType::UInt64) {
    x = float_to_unsigned(x);
  } else if (from == DType::Float64 && is_float(dtype) && is_narrow(dtype)) {
    x = rounded_to_odd(x);
  }
  return direct_cast(direct_cast(x, wide), dtype);
}

Value bitcast(Value x, DType dtype) {
  const DType from = x.dtype();
  require(item_size(from) == item_size(dtype) && !is_complex(from) && !is_complex(dtype),
          "a bitcast needs real dtypes of one size");
  if (from == dtype || (!is_float(from) && !is_float(dtype))) return cast(x, dtype);
  if (from == DType::Float16) return bitcast(cast(bits_of_half(x), DType::Int16), dtype);
  if (from == DType::BFloat16) {
    return bitcast(cast(shift_right(bitcast(widen(x), DType::Int32), 16), DType::Int16), dtype);
  }
  if (item_size(dtype) == 2) {
    const Value bits = widen(cast(x, DType::Int16));
    if (dtype == DType::Float16) return half_of_bits(bits);
    return cast(bitcast(shift_left(bits, 16), DType::Float32), dtype);
  }
  if (is_float(from)) return cast(apply(Op::Bitcast, x), dtype);
  return apply(Op::Bitcast, cast(x, item_size(from) == 4 ? DType::Int32 : DType::Int64));
}

Value sort_key(Value x) { return x.dtype() == DType::UInt64 ? flip_top_bit(widen(x)) : widen(x); }

Value from_sort_key(Value key, DType dtype) {
  return cast(dtype == DType::UInt64 ? flip_top_bit(key) : key, dtype);
}

Value apply_narrow(Op op, Value x, Value y) {
  const DType dtype = x.dtype();
  require(op != Op::Bitcast, "a narrow dtype needs the function bitcast");
  if (op == Op::Abs && is_unsigned(dtype)) return x;
  if (info(op).arity == 1) return cast(apply(op, widen(x)), dtype);
  const bool orders = op == Op::Lt || op == Op::Le || op == Op::Min || op == Op::Max;
  const Value a = orders ? sort_key(x) : widen(x), b = orders ? sort_key(y) : widen(y);
  if (dtype == DType::UInt64 && op == Op::Div) return cast(unsigned_quotient(a, b), dtype);
  if (dtype == DType::UInt64 && op == Op::ShiftRight) return cast(shift_in_zeros(a, b), dtype);
  const Value result = apply(op, a, b);
  if (info(op).kind == Kind::Compare) return result;
  return orders ? from_sort_key(result, dtype) : cast(result, dtype);
}

}  // namespace dy2st::graph
