// Scalar integers and Bools, which live in general registers. A Bool is 0 or 1, and the upper half
// of an Int32's register means nothing.
#include <bit>
#include <utility>

#include "kernels/cpu/x86/generator.h"

namespace dy2st::kernels::cpu::x86 {
namespace {

using loop::Relation;

Xbyak::Reg32e wide(const Xbyak::Reg& reg) { return Xbyak::Reg32e(reg.getIdx(), reg.getBit()); }

}  // namespace

std::optional<int32_t> Generator::immediate(Id id) const {
  if (at(id).op != Opcode::Constant || !fits_int32(at(id).imm)) return std::nullopt;
  return static_cast<int32_t>(at(id).imm);
}

void Generator::emit_general(const Node& node) {
  switch (node.op) {
    case Opcode::MulHigh:
    case Opcode::Div: return emit_in_rax_and_rdx(node);
    case Opcode::Lesser:
    case Opcode::Greater:
    case Opcode::Select: return emit_integer_select(node);
    case Opcode::ShiftLeft:
    case Opcode::ShiftRight:
    case Opcode::ShiftSigned: return emit_integer_shift(node);
    case Opcode::Compare: return emit_scalar_compare(node);
    case Opcode::Convert: return emit_scalar_conversion(node);
    case Opcode::Bitcast: return emit_scalar_bitcast(node);
    default: return emit_integer_arithmetic(node);
  }
}

void Generator::emit_integer_arithmetic(const Node& node) {
  Id x = node.in[0], y = node.in[1];
  const std::optional<int32_t> number = immediate(y);
  if (node.op == Opcode::AndNot) {
    const Xbyak::Reg inverted = general(x);
    const Source other = registers_.source(y);
    return a_.andn(wide(general_result()), wide(inverted), other);
  }
  if (node.op == Opcode::Add && (number || registers_.in_register(y))) {
    const Xbyak::Reg64 first(registers_.use(x));
    const Xbyak::RegExp sum = number ? first + *number : first + Xbyak::Reg64(registers_.use(y));
    return a_.lea(general_result(), a_.ptr[sum]);
  }
  if (node.op == Opcode::Mul && (number == 2 || number == 4 || number == 8)) {
    const Xbyak::Reg64 factor(registers_.use(x));
    return a_.lea(general_result(), a_.ptr[factor * *number]);
  }
  if (node.op == Opcode::Mul && number > 0 && std::has_single_bit<uint32_t>(*number) &&
      registers_.dies_in_register(x)) {
    const Xbyak::Reg result = registers_.general(registers_.define_as_copy(x), x);
    return a_.shl(result, std::countr_zero<uint32_t>(*number));
  }
  if (node.op == Opcode::Mul && number) {
    const Source factor = registers_.source(x);
    return a_.imul(general_result(), factor, *number);
  }
  if (number) {
    const Xbyak::Reg result = registers_.general(registers_.define_as_copy(x), x);
    switch (node.op) {
      case Opcode::And: return a_.and_(result, *number);
      case Opcode::Or: return a_.or_(result, *number);
      default: return a_.xor_(result, *number);  // The builder turns x - c into x + -c.
    }
  }
  if (node.op != Opcode::Sub && !registers_.dies_in_register(x) && registers_.dies_in_register(y)) {
    std::swap(x, y);
  }
  const Source other = registers_.source(y);
  const Xbyak::Reg result = registers_.general(registers_.define_as_copy(x), x);
  switch (node.op) {
    case Opcode::Add: return a_.add(result, other);
    case Opcode::Sub: return a_.sub(result, other);
    case Opcode::Mul: return a_.imul(result, other);
    case Opcode::And: return a_.and_(result, other);
    case Opcode::Or: return a_.or_(result, other);
    default: return a_.xor_(result, other);
  }
}

void Generator::emit_integer_shift(const Node& node) {
  if (const std::optional<int32_t> bits = immediate(node.in[1])) {
    const Xbyak::Reg result = registers_.general(registers_.define_as_copy(node.in[0]), position_);
    if (node.op == Opcode::ShiftLeft) return a_.shl(result, *bits);
    return node.op == Opcode::ShiftRight ? a_.shr(result, *bits) : a_.sar(result, *bits);
  }
  const Xbyak::Reg32e bits = wide(general(node.in[1]));
  const Source x = registers_.source(node.in[0]);
  const Xbyak::Reg32e result = wide(general_result());
  if (node.op == Opcode::ShiftLeft) return a_.shlx(result, x, bits);
  node.op == Opcode::ShiftRight ? a_.shrx(result, x, bits) : a_.sarx(result, x, bits);
}

void Generator::emit_in_rax_and_rdx(const Node& node) {
  registers_.claim({Xbyak::Operand::RAX, Xbyak::Operand::RDX});
  const Source x = registers_.source(node.in[0]), y = registers_.source(node.in[1]);
  a_.mov(registers_.general(Xbyak::Operand::RAX, position_), x);
  if (node.op == Opcode::MulHigh) {
    a_.imul(y);
    return registers_.define_in(position_, Xbyak::Operand::RDX);
  }
  is_64_bit(position_) ? a_.cqo() : a_.cdq();
  a_.idiv(y);
  registers_.define_in(position_, Xbyak::Operand::RAX);
}

void Generator::emit_integer_select(const Node& node) {
  const bool is_select = node.op == Opcode::Select;
  Id chosen = node.in[is_select ? 1 : 0], otherwise = node.in[is_select ? 2 : 1];
  const bool is_cast = is_select && immediate(chosen) == 1 && immediate(otherwise) == 0;
  if (is_cast && liveness_.form(node.in[0]) != Liveness::Form::Deferred) {
    const Xbyak::Reg flag = general(node.in[0]);
    return a_.mov(general_result().cvt32(), flag);
  }
  Condition condition = node.op == Opcode::Lesser ? Condition::Less : Condition::Greater;
  if (is_select) {
    condition = test(node.in[0]);
  } else {
    const Xbyak::Reg first = general(chosen);
    a_.cmp(first, registers_.source(otherwise));
  }
  if (is_cast) return set_from_flags(condition, general_result());
  if (!registers_.dies_in_register(otherwise) && registers_.dies_in_register(chosen)) {
    std::swap(chosen, otherwise);
    condition = negated(condition);
  }
  const Source other = registers_.source(chosen);
  move_if(condition, registers_.general(registers_.define_as_copy(otherwise), position_), other);
}

void Generator::move_if(Condition condition, const Xbyak::Reg& to, const Xbyak::Operand& from) {
  switch (condition) {
    case Condition::Below: return a_.cmovb(to, from);
    case Condition::AboveOrEqual: return a_.cmovae(to, from);
    case Condition::Equal: return a_.cmove(to, from);
    case Condition::NotEqual: return a_.cmovne(to, from);
    case Condition::BelowOrEqual: return a_.cmovbe(to, from);
    case Condition::Above: return a_.cmova(to, from);
    case Condition::Less: return a_.cmovl(to, from);
    case Condition::GreaterOrEqual: return a_.cmovge(to, from);
    case Condition::LessOrEqual: return a_.cmovle(to, from);
    case Condition::Greater: return a_.cmovg(to, from);
  }
}

void Generator::set_from_flags(Condition condition, const Xbyak::Reg& result) {
  // Cleared first, or writing its low byte would wait for its old value. A mov keeps the flags.
  a_.mov(result.cvt32(), 0);
  const Xbyak::Reg8 low = result.cvt8();
  switch (condition) {
    case Condition::Below: a_.setb(low); break;
    case Condition::AboveOrEqual: a_.setae(low); break;
    case Condition::Equal: a_.sete(low); break;
    case Condition::NotEqual: a_.setne(low); break;
    case Condition::BelowOrEqual: a_.setbe(low); break;
    case Condition::Above: a_.seta(low); break;
    case Condition::Less: a_.setl(low); break;
    case Condition::GreaterOrEqual: a_.setge(low); break;
    case Condition::LessOrEqual: a_.setle(low); break;
    case Condition::Greater: a_.setg(low); break;
  }
}

// For floats, Equal and NotEqual are right only if the parity flag, which tells of a NaN, is clear.
Condition Generator::compare_to_flags(const Node& compare) {
  const auto relation = static_cast<Relation>(compare.imm);
  Id x = compare.in[0], y = compare.in[1];
  Condition less = Condition::Less, less_or_equal = Condition::LessOrEqual;
  if (is_float(type_of(x).dtype)) {
    // A NaN sets the flags of "below", so the question is put the other way around.
    const Xbyak::Xmm second = vector(y);
    const Source first = registers_.source(x);
    is_64_bit(x) ? a_.vucomisd(second, first) : a_.vucomiss(second, first);
    less = Condition::Above;
    less_or_equal = Condition::AboveOrEqual;
  } else {
    if (relation == Relation::Below) less = Condition::Below;
    if (immediate(x)) {
      std::swap(x, y);
      less = relation == Relation::Below ? Condition::Above : Condition::Greater;
      less_or_equal = Condition::GreaterOrEqual;
    }
    const Xbyak::Reg first = general(x);
    const std::optional<int32_t> number = immediate(y);
    number ? a_.cmp(first, *number) : a_.cmp(first, registers_.source(y));
  }
  if (relation == Relation::Eq) return Condition::Equal;
  if (relation == Relation::Ne) return Condition::NotEqual;
  return relation == Relation::Le ? less_or_equal : less;
}

Condition Generator::test(Id condition) {
  if (liveness_.form(condition) == Liveness::Form::Deferred) {
    const Node& node = at(condition);
    return node.op == Opcode::Xor ? negated(test(node.in[0])) : compare_to_flags(node);
  }
  const Xbyak::Reg flag = general(condition);
  a_.test(flag, flag);
  return Condition::NotEqual;
}

void Generator::emit_scalar_compare(const Node& node) {
  const Condition condition = compare_to_flags(node);
  const bool is_equality = condition == Condition::Equal || condition == Condition::NotEqual;
  if (!is_equality || !is_float(type_of(node.in[0]).dtype)) {
    return set_from_flags(condition, general_result());
  }
  const Xbyak::Reg32 unordered = spare_general();
  const Xbyak::Reg result = general_result();
  set_from_flags(condition, result);
  a_.mov(unordered, condition == Condition::NotEqual ? 1 : 0);
  a_.cmovp(result, unordered);
}

void Generator::emit_scalar_conversion(const Node& node) {
  const Id x = node.in[0];
  const bool from_float = is_float(type_of(x).dtype), to_64_bit = is_64_bit(position_);
  if (from_float) {
    const Xbyak::Xmm number = vector(x);
    if (is_float(node.type.dtype)) {
      const Xbyak::Xmm result = vector_result();
      return to_64_bit ? a_.vcvtss2sd(result, number, number)
                       : a_.vcvtsd2ss(result, number, number);
    }
    const Xbyak::Reg result = general_result();
    if (is_64_bit(x)) {
      return to_64_bit ? a_.vcvttsd2si(result.cvt64(), number)
                       : a_.vcvttsd2si(result.cvt32(), number);
    }
    return to_64_bit ? a_.vcvttss2si(result.cvt64(), number)
                     : a_.vcvttss2si(result.cvt32(), number);
  }
  const Xbyak::Reg number = general(x);
  if (!is_float(node.type.dtype)) {
    const Xbyak::Reg result = general_result();
    return to_64_bit ? a_.movsxd(result.cvt64(), number) : a_.mov(result, number.cvt32());
  }
  const Xbyak::Xmm result = vector_result();
  a_.vxorps(result, result, result);  // Or it would wait for the register's last value.
  to_64_bit ? a_.vcvtsi2sd(result, result, number) : a_.vcvtsi2ss(result, result, number);
}

// Also takes the first lane of a vector of integers.
void Generator::emit_scalar_bitcast(const Node& node) {
  const Id x = node.in[0];
  if (is_float(node.type.dtype)) {
    const Xbyak::Reg bits = general(x);
    const Xbyak::Xmm result = vector_result();
    return is_64_bit(x) ? a_.vmovq(result, bits.cvt64()) : a_.vmovd(result, bits);
  }
  const Xbyak::Xmm number = xmm_of(vector(x));
  const Xbyak::Reg result = general_result();
  is_64_bit(x) ? a_.vmovq(result.cvt64(), number) : a_.vmovd(result, number);
}

}  // namespace dy2st::kernels::cpu::x86
