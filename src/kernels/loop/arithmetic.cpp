// The pointwise operations of builder.h.
#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/loop/builder.h"
#include "kernels/loop/emitter.h"
#include "kernels/loop/floats.h"
#include "kernels/loop/lanes.h"
#include "kernels/loop/math.h"
#include "kernels/loop/narrow.h"

namespace dy2st::kernels::loop {
namespace {

// Gives the operands one type: the dtype of the values among them, and their most lanes.
template <size_t N>
std::array<Value, N> unify(const Operand (&operands)[N], int lanes = 1) {
  Value typed;
  for (const Operand& operand : operands) {
    if (!operand.value) continue;
    typed = operand.value;
    lanes = std::max(lanes, typed.lanes());
  }
  require(static_cast<bool>(typed), "an operation has only C++ numbers for operands");
  std::array<Value, N> values;
  for (size_t i = 0; i < N; ++i) {
    values[i] = coerce(typed.emitter(), operands[i], {typed.dtype(), lanes});
  }
  return values;
}

Value bitwise(Opcode op, const Operand& a, const Operand& b) {
  const auto [x, y] = unify({a, b});
  require(!is_narrow(x.dtype()), "arithmetic on a narrow dtype");
  return emit(op, x.type(), {x, y});
}

Value arithmetic(Opcode op, const Operand& a, const Operand& b) {
  const Value result = bitwise(op, a, b);
  require(result.dtype() != DType::Bool, "arithmetic on a Bool");
  return result;
}

Value shift(Opcode op, const Operand& x, const Operand& bits) {
  const Value result = bitwise(op, x, bits);
  require(is_integer(result.dtype()), "a shift needs integers");
  return result;
}

Value float_op(Opcode op, Value x, int64_t imm = 0) {
  require(is_float(x.dtype()) && !is_narrow(x.dtype()), "the operation needs a float");
  return emit(op, x.type(), {x}, imm);
}

Value compare(Relation relation, const Operand& a, const Operand& b) {
  const auto [x, y] = unify({a, b});
  require(x.dtype() != DType::UInt64 || relation < Relation::Lt, "UInt64s are compared as signed");
  if (x.dtype() != DType::Bool) {
    return emit(Opcode::Compare, x.type().with(DType::Bool), {x, y}, static_cast<int>(relation));
  }
  require(relation == Relation::Eq || relation == Relation::Ne, "Bools have no order");
  return relation == Relation::Ne ? x ^ y : ~(x ^ y);
}

Value with_bits(Value like, int64_t bits) { return like.emitter().constant(like.type(), bits); }

// Lesser and Greater give their second operand on a tie or a NaN, so only a NaN in the first needs
// help. A nonzero constant can go first instead, since it ties with nothing but its own bits.
Value extreme(Opcode op, const Operand& a, const Operand& b) {
  const auto [x, y] = unify({a, b});
  if (!is_float(x.dtype())) return arithmetic(op, x, y);
  const Node second = node_of(y);
  if (second.op == Opcode::Constant && std::abs(bits_to_float(y.dtype(), second.imm)) > 0) {
    return arithmetic(op, y, x);
  }
  if (x.lanes() > 1 && x.builder().machine().is_watched) {
    return select((op == Opcode::Lesser ? x < y : x > y) | is_nan(x), x, y);
  }
  const Value ordinary = arithmetic(op, x, y);
  return select(is_nan(x), x, ordinary);
}

}  // namespace

Value coerce(Emitter& emitter, const Operand& operand, Type type) {
  if (operand.value) {
    require(operand.value.dtype() == type.dtype, "operands differ in dtype");
    return broadcast(operand.value, type.lanes);
  }
  if (is_float(type.dtype)) {
    const double number = operand.is_real ? operand.number : static_cast<double>(operand.integer);
    return emitter.constant(type, float_to_bits(widened(type.dtype), number));
  }
  require(!operand.is_real || operand.number == std::trunc(operand.number),
          "a fraction is used as an integer");
  const int64_t integer = operand.is_real ? static_cast<int64_t>(operand.number) : operand.integer;
  return emitter.constant(type, type.dtype == DType::Bool ? integer != 0 : integer);
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (dtype == DType::Bool) return x != 0;
  const Type type = x.type().with(dtype);
  if (x.dtype() == DType::Bool) return select(x, x.builder().constant(type, 1), 0);
  if (is_narrow(x.dtype()) || is_narrow(dtype)) return cast_narrow(x, dtype);
  return emit(Opcode::Convert, type, {x});
}

Value bitcast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  require(item_size(x.dtype()) == item_size(dtype), "a bitcast changes the size");
  require(!is_narrow(x.dtype()) && !is_narrow(dtype), "a bitcast of a narrow dtype");
  return emit(Opcode::Bitcast, x.type().with(dtype), {x});
}

Value operator-(Value x) { return is_float(x.dtype()) ? x ^ -0.0 : 0 - x; }
Value operator~(Value x) { return x ^ with_bits(x, -1); }
Value operator+(Operand a, Operand b) { return arithmetic(Opcode::Add, a, b); }
Value operator-(Operand a, Operand b) { return arithmetic(Opcode::Sub, a, b); }
Value operator*(Operand a, Operand b) { return arithmetic(Opcode::Mul, a, b); }
Value operator%(Operand a, Operand b) { return a - a / b * b; }
Value operator&(Operand a, Operand b) { return bitwise(Opcode::And, a, b); }
Value operator|(Operand a, Operand b) { return bitwise(Opcode::Or, a, b); }
Value operator^(Operand a, Operand b) { return bitwise(Opcode::Xor, a, b); }
Value operator==(Operand a, Operand b) { return compare(Relation::Eq, a, b); }
Value operator!=(Operand a, Operand b) { return compare(Relation::Ne, a, b); }
Value operator<(Operand a, Operand b) { return compare(Relation::Lt, a, b); }
Value operator<=(Operand a, Operand b) { return compare(Relation::Le, a, b); }
Value operator>(Operand a, Operand b) { return compare(Relation::Lt, b, a); }
Value operator>=(Operand a, Operand b) { return compare(Relation::Le, b, a); }
Value lesser(Operand a, Operand b) { return arithmetic(Opcode::Lesser, a, b); }
Value greater(Operand a, Operand b) { return arithmetic(Opcode::Greater, a, b); }
Value min(Operand a, Operand b) { return extreme(Opcode::Lesser, a, b); }
Value max(Operand a, Operand b) { return extreme(Opcode::Greater, a, b); }
Value shift_left(Operand x, Operand bits) { return shift(Opcode::ShiftLeft, x, bits); }
Value shift_right(Operand x, Operand bits) { return shift(Opcode::ShiftRight, x, bits); }
Value shift_signed(Operand x, Operand bits) { return shift(Opcode::ShiftSigned, x, bits); }
Value sqrt(Value x) { return float_op(Opcode::Sqrt, x); }

Value round(Value x, Rounding rounding) {
  return float_op(Opcode::Round, x, static_cast<int>(rounding));
}

Value abs(Value x) {
  return is_float(x.dtype()) ? x & with_bits(x, ~sign_bit(x.dtype())) : greater(x, -x);
}

Value below(Operand a, Operand b) {
  const auto [x, y] = unify({a, b});
  require(is_integer(x.dtype()) && x.lanes() == 1, "below() needs integer scalars");
  return compare(Relation::Below, x, y);
}

Value operator/(Operand a, Operand b) {
  const auto [x, y] = unify({a, b});
  return is_integer(x.dtype()) ? divide_integers(x, y) : arithmetic(Opcode::Div, x, y);
}

Value fma(Operand a, Operand b, Operand c) {
  const auto [x, y, z] = unify({a, b, c});
  return is_float(x.dtype()) ? emit(Opcode::Fma, x.type(), {x, y, z}) : x * y + z;
}

Value select(Value condition, Operand a, Operand b) {
  require(condition.dtype() == DType::Bool, "a condition is not a Bool");
  if (!a.value && !b.value && !a.is_real && !b.is_real) a = condition.builder().int64(a.integer);
  const auto [x, y] = unify({a, b}, condition.lanes());
  const Value mask = broadcast(condition, x.lanes());
  if (x.dtype() == DType::Bool) return (mask & x) | (~mask & y);
  return emit(Opcode::Select, x.type(), {mask, x, y});
}

Value apply(graph::Op op, DType dtype, std::span<const Value> operands) {
  using graph::Op;
  require(std::ssize(operands) == graph::info(op).arity, "an op has the wrong number of operands");
  const Value a = operands.front(), b = operands.back();
  const auto of_unified = [&](Value (*function)(Value, Value)) {
    const auto [x, y] = unify<2>({a, b});
    return function(x, y);
  };
  switch (op) {
    case Op::Cast: return cast(a, dtype);
    case Op::Neg: return -a;
    case Op::Abs: return abs(a);
    case Op::Not: return ~a;
    case Op::Floor: return round(a, Rounding::Down);
    case Op::Ceil: return round(a, Rounding::Up);
    case Op::Round: return round(a, Rounding::Even);
    case Op::Trunc: return round(a, Rounding::TowardZero);
    case Op::Sqrt: return sqrt(a);
    case Op::Exp: return exp(a);
    case Op::Expm1: return expm1(a);
    case Op::Log: return log(a);
    case Op::Log1p: return log1p(a);
    case Op::Tanh: return tanh(a);
    case Op::Erf: return erf(a);
    case Op::Sin: return sin(a);
    case Op::Cos: return cos(a);
    case Op::Log2: return log2(a);
    case Op::Log10: return log10(a);
    case Op::Erfc: return erfc(a);
    case Op::Bitcast: return bitcast(a, dtype);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Pow: return of_unified(pow);
    case Op::Atan2: return of_unified(atan2);
    case Op::Fmod: return of_unified(fmod);
    case Op::ShiftLeft: return shift_left(a, b);
    case Op::ShiftRight: return shift_signed(a, b);
    case Op::Min: return min(a, b);
    case Op::Max: return max(a, b);
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::Eq: return a == b;
    case Op::Ne: return a != b;
    case Op::Lt: return a < b;
    case Op::Le: return a <= b;
    case Op::Where: return select(a, operands[1], b);
    default:
      throw graph::InternalError("loop IR: " + std::string(graph::info(op).name) +
                                 " is not pointwise");
  }
}

Value apply(graph::Op op, std::initializer_list<Value> operands) {
  return apply(op, operands.begin()->dtype(), {operands.begin(), operands.size()});
}

}  // namespace dy2st::kernels::loop
