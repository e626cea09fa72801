// Work done lane by lane in vector and mask registers. A scalar float is a register's first lane.
#include <utility>

#include "kernels/cpu/x86/generator.h"

namespace dy2st::kernels::cpu::x86 {
namespace {

using Xbyak::Operand;
using Xbyak::Xmm;
using G = Xbyak::CodeGenerator;
using loop::Relation;

// xbyak declares its three-operand instructions in one of these two ways.
class Instruction {
 public:
  using Strict = void (G::*)(const Xmm&, const Xmm&, const Operand&);
  using Loose = void (G::*)(const Xmm&, const Operand&, const Operand&);

  constexpr Instruction() = default;
  constexpr Instruction(Strict strict) : strict_(strict) {}
  constexpr Instruction(Loose loose) : loose_(loose) {}

  void operator()(G& g, const Xmm& result, const Xmm& x, const Operand& y) const {
    strict_ != nullptr ? (g.*strict_)(result, x, y) : (g.*loose_)(result, x, y);
  }

 private:
  Strict strict_ = nullptr;
  Loose loose_ = nullptr;
};

struct Forms {
  Instruction floats[2], scalars[2], integers[2];  // Each of 32 bits, then of 64.

  const Instruction& of(loop::Type type) const {
    const Instruction* const pair = !is_float(type.dtype) ? integers
                                    : type.is_vector()    ? floats
                                                          : scalars;
    return pair[item_size(type.dtype) == 8];
  }
};

constexpr Forms bitwise(Instruction narrow, Instruction wide) {
  return {{narrow, wide}, {narrow, wide}, {narrow, wide}};
}

// The braces pick the one overload that an Instruction can hold.
#define DY_FLOATS(name)               \
  {{&G::name##ps}, {&G::name##pd}}, { \
    {&G::name##ss}, { &G::name##sd }  \
  }

Forms forms(Opcode op) {
  switch (op) {
    case Opcode::Add: return {DY_FLOATS(vadd), {{&G::vpaddd}, {&G::vpaddq}}};
    case Opcode::Sub: return {DY_FLOATS(vsub), {{&G::vpsubd}, {&G::vpsubq}}};
    case Opcode::Mul: return {DY_FLOATS(vmul), {{&G::vpmulld}, {&G::vpmullq}}};
    case Opcode::MulLow: return {.integers = {{}, {&G::vpmuludq}}};
    case Opcode::Div: return {DY_FLOATS(vdiv)};
    case Opcode::Lesser: return {DY_FLOATS(vmin), {{&G::vpminsd}, {&G::vpminsq}}};
    case Opcode::Greater: return {DY_FLOATS(vmax), {{&G::vpmaxsd}, {&G::vpmaxsq}}};
    case Opcode::Scale: return {DY_FLOATS(vscalef)};
    case Opcode::And: return bitwise({&G::vandps}, {&G::vandpd});
    case Opcode::AndNot: return bitwise({&G::vandnps}, {&G::vandnpd});
    case Opcode::Or: return bitwise({&G::vorps}, {&G::vorpd});
    case Opcode::Xor: return bitwise({&G::vxorps}, {&G::vxorpd});
    case Opcode::ShiftLeft: return {.integers = {{&G::vpsllvd}, {&G::vpsllvq}}};
    case Opcode::ShiftRight: return {.integers = {{&G::vpsrlvd}, {&G::vpsrlvq}}};
    case Opcode::ShiftSigned: return {.integers = {{&G::vpsravd}, {&G::vpsravq}}};
    default: throw graph::InternalError("x86: not a binary instruction");
  }
}

// Which operands multiply, by the digits of the mnemonic; the first is also the result.
enum FmaOrder : uint8_t { k132, k213, k231 };

// By Opcode::Fma's imm, then by FmaOrder.
#define DY_ORDERS(name)                                                      \
  {                                                                          \
    {DY_FLOATS(name##132)}, {DY_FLOATS(name##213)}, { DY_FLOATS(name##231) } \
  }
constexpr Forms kFmas[4][3] = {DY_ORDERS(vfmadd), DY_ORDERS(vfnmadd), DY_ORDERS(vfmsub),
                               DY_ORDERS(vfnmsub)};
#undef DY_ORDERS
#undef DY_FLOATS

// The predicate of vcmpps, or of vpcmpd, for `x relation y` or for `y relation x`. None of them
// raises a flag for a quiet NaN.
uint8_t predicate(Relation relation, bool is_swapped, bool is_float) {
  constexpr uint8_t kPredicates[2][2][4] = {{{0, 4, 1, 2}, {0, 4, 6, 5}},
                                            {{0, 4, 17, 18}, {0, 4, 30, 29}}};
  return kPredicates[is_float][is_swapped][static_cast<int>(relation)];
}

}  // namespace

void Generator::emit_lanewise(const Node& node) {
  switch (node.op) {
    case Opcode::Fma: return emit_fma(node);
    case Opcode::Sqrt:
    case Opcode::Round: return emit_unary(node);
    case Opcode::Packed: return emit_packed(node);
    case Opcode::RoundToHalf: return emit_round_to_half(node);
    case Opcode::ShiftLeft:
    case Opcode::ShiftRight:
    case Opcode::ShiftSigned: return emit_shift(node);
    case Opcode::Compare: return avx512_ ? emit_compare(node) : emit_compare_avx2(node);
    case Opcode::Select: return emit_select(node);
    case Opcode::Convert: return emit_conversion(node);
    case Opcode::Bitcast: registers_.define_as_copy(node.in[0]); return;
    default:
      return liveness_.bank(position_) == Bank::Mask ? emit_mask_logic(node) : emit_binary(node);
  }
}

void Generator::emit_binary(const Node& node) {
  Id x = node.in[0], y = node.in[1];
  if (commutes(node.op) && !registers_.in_register(x) && registers_.in_register(y)) std::swap(x, y);
  const Xmm first = vector(x);
  const Source second = registers_.source(y);
  forms(node.op).of(node.type)(a_, vector_result(), first, second);
}

void Generator::emit_fma(const Node& node) {
  Id x = node.in[0], y = node.in[1];
  const Id addend = node.in[2];
  // The result overwrites an operand: best one that dies here, in the register that it is bound
  // for; next one that has to be loaded anyway, unless it could be the memory operand.
  const auto in_memory = [&](Id id) { return !registers_.in_register(id); };
  const bool has_two_in_memory = in_memory(x) + in_memory(y) + in_memory(addend) >= 2;
  const auto merit = [&](Id id) {
    if (registers_.dies_in_register(id)) return registers_.is_at_destination(id) ? 3 : 2;
    return in_memory(id) && has_two_in_memory ? 1 : 0;
  };
  if (merit(y) > merit(x)) std::swap(x, y);

  FmaOrder order = k231;
  Id overwritten = addend, second = x, third = y;
  if (merit(x) > merit(addend)) {
    order = in_memory(y) ? k132 : k213;
    overwritten = x;
    second = order == k132 ? addend : y;
    third = order == k132 ? y : addend;
  } else if (in_memory(x)) {
    std::swap(second, third);
  }
  registers_.pin(overwritten);
  const Xmm middle = vector(second);
  const Source last = registers_.source(third);
  const Xmm result = registers_.vector(registers_.define_as_copy(overwritten), position_);
  kFmas[node.imm][order].of(node.type)(a_, result, middle, last);
}

void Generator::emit_unary(const Node& node) {
  constexpr uint8_t kQuietly = 8;
  const bool wide = is_64_bit(position_), is_root = node.op == Opcode::Sqrt;
  const auto mode = static_cast<uint8_t>(node.imm | kQuietly);
  const Xmm x = vector(node.in[0]);
  const Xmm result = vector_result();
  if (!node.type.is_vector()) {
    if (is_root) return wide ? a_.vsqrtsd(result, x, x) : a_.vsqrtss(result, x, x);
    if (avx512_)
      return wide ? a_.vrndscalesd(result, x, x, mode) : a_.vrndscaless(result, x, x, mode);
    return wide ? a_.vroundsd(result, x, x, mode) : a_.vroundss(result, x, x, mode);
  }
  if (is_root) return wide ? a_.vsqrtpd(result, x) : a_.vsqrtps(result, x);
  if (avx512_) return wide ? a_.vrndscalepd(result, x, mode) : a_.vrndscaleps(result, x, mode);
  wide ? a_.vroundpd(result, x, mode) : a_.vroundps(result, x, mode);
}

void Generator::emit_shift(const Node& node) {
  const std::optional<int32_t> count = immediate(node.in[1]);
  if (!count) return emit_binary(node);
  const bool wide = is_64_bit(position_);
  const auto bits = static_cast<uint8_t>(*count);
  const Xmm x = vector(node.in[0]);
  const Xmm result = vector_result();
  switch (node.op) {
    case Opcode::ShiftLeft: return wide ? a_.vpsllq(result, x, bits) : a_.vpslld(result, x, bits);
    case Opcode::ShiftRight: return wide ? a_.vpsrlq(result, x, bits) : a_.vpsrld(result, x, bits);
    default: return wide ? a_.vpsraq(result, x, bits) : a_.vpsrad(result, x, bits);
  }
}

void Generator::emit_mask_logic(const Node& node) {
  const Xbyak::Opmask x = mask(node.in[0]), y = mask(node.in[1]);
  const Xbyak::Opmask result = mask_result();
  switch (node.op) {
    case Opcode::And: return a_.kandw(result, x, y);
    case Opcode::AndNot: return a_.kandnw(result, x, y);
    case Opcode::Or: return a_.korw(result, x, y);
    default: return a_.kxorw(result, x, y);
  }
}

void Generator::emit_compare(const Node& node) {
  const bool is_swapped = !registers_.in_register(node.in[0]) && registers_.in_register(node.in[1]);
  const Id x = node.in[is_swapped], y = node.in[!is_swapped];
  const bool floats = is_float(type_of(x).dtype);
  const uint8_t how = predicate(static_cast<Relation>(node.imm), is_swapped, floats);
  const Xmm first = vector(x);
  const Source second = registers_.source(y);
  const Xbyak::Opmask result = mask_result();
  if (floats)
    return is_64_bit(x) ? a_.vcmppd(result, first, second, how)
                        : a_.vcmpps(result, first, second, how);
  is_64_bit(x) ? a_.vpcmpq(result, first, second, how) : a_.vpcmpd(result, first, second, how);
}

void Generator::emit_compare_avx2(const Node& node) {
  const auto relation = static_cast<Relation>(node.imm);
  const loop::Type type = type_of(node.in[0]);
  const bool floats = is_float(type.dtype), wide = is_64_bit(node.in[0]);
  // Integers have only == and >, so x < y is y > x, and x <= y is not x > y.
  const bool is_swapped = floats ? !registers_.in_register(node.in[0]) : relation == Relation::Lt;
  const Xmm first = vector(node.in[is_swapped]);
  const Source second = registers_.source(node.in[!is_swapped]);
  const Xmm whole = vector_result();
  const Xmm result = vector_register(whole.getIdx(), type.bytes());
  if (floats) {
    const uint8_t how = predicate(relation, is_swapped, true);
    wide ? a_.vcmppd(result, first, second, how) : a_.vcmpps(result, first, second, how);
  } else {
    if (relation == Relation::Eq || relation == Relation::Ne) {
      wide ? a_.vpcmpeqq(result, first, second) : a_.vpcmpeqd(result, first, second);
    } else {
      wide ? a_.vpcmpgtq(result, first, second) : a_.vpcmpgtd(result, first, second);
    }
    if (relation == Relation::Ne || relation == Relation::Le)
      a_.vpxor(result, result, repeated(0xFF, 32));
  }
  if (result.isXMM()) a_.vpmovsxdq(whole, result);
}

// An AVX2 mask, with lanes the size of this type's.
Xmm Generator::mask_for(Id mask, loop::Type type) {
  const Xmm whole = vector(mask);
  return type.bytes() == 32 ? whole : even_words(whole, spare_vector(16));
}

template <typename Mask>
void Generator::compare_scalars(const Mask& result, const Node& compare) {
  const uint8_t how = predicate(static_cast<Relation>(compare.imm), false, true);
  const Xmm first = vector(compare.in[0]);
  const Source second = registers_.source(compare.in[1]);
  is_64_bit(compare.in[0]) ? a_.vcmpsd(result, first, second, how)
                           : a_.vcmpss(result, first, second, how);
}

// These two are for a Select of scalar floats. A comparison of floats goes straight to the mask.
Xmm Generator::scalar_mask(const Node& select) {
  const Id condition = select.in[0];
  const Xmm chosen = spare_vector(16);
  if (liveness_.form(condition) != Liveness::Form::Deferred) {
    a_.vmovd(chosen, general(condition));
    a_.vpsllq(chosen, chosen, is_64_bit(position_) ? 63 : 31);
    return chosen;
  }
  compare_scalars(chosen, at(condition));
  return chosen;
}

Xbyak::Opmask Generator::scalar_mask_avx512(const Node& select) {
  const Id condition = select.in[0];
  const Xbyak::Opmask chosen = spare_mask();
  liveness_.form(condition) == Liveness::Form::Deferred
      ? compare_scalars(chosen, at(condition))
      : a_.kmovw(chosen, general(condition).cvt32());
  return chosen;
}

void Generator::emit_select(const Node& node) {
  const Id condition = node.in[0];
  const bool wide = is_64_bit(position_), is_vector = node.type.is_vector();
  if (avx512_) {
    const Xbyak::Opmask chosen = is_vector ? mask(condition) : scalar_mask_avx512(node);
    const Xmm otherwise = vector(node.in[2]);
    const Source then = registers_.source(node.in[1]);
    const Xmm result = vector_result() | chosen;
    return wide ? a_.vblendmpd(result, otherwise, then) : a_.vblendmps(result, otherwise, then);
  }
  const Xmm chosen = is_vector ? mask_for(condition, node.type) : scalar_mask(node);
  // A blend costs two or three times what a bitwise instruction does.
  for (const int k : {1, 2}) {
    if (!is_vector || immediate(node.in[k]) != 0) continue;
    const Source other = registers_.source(node.in[3 - k]);
    return forms(k == 1 ? Opcode::AndNot : Opcode::And)
        .of(node.type)(a_, vector_result(), chosen, other);
  }
  const Xmm otherwise = vector(node.in[2]);
  const Source then = registers_.source(node.in[1]);
  const Xmm result = vector_result();
  wide ? a_.vblendvpd(result, otherwise, then, chosen)
       : a_.vblendvps(result, otherwise, then, chosen);
}

void Generator::emit_conversion(const Node& node) {
  const DType from = type_of(node.in[0]).dtype, to = node.type.dtype;
  if (from == DType::Int64 && to == DType::Int32) {
    const Xmm x = vector(node.in[0]);
    if (avx512_) return a_.vpmovqd(vector_result(), x);
    even_words(x, vector_result(Overlap::Forbidden));
    return;
  }
  const Source x = registers_.source(node.in[0]);
  const Xmm result = vector_result();
  switch (from) {
    case DType::Int32:
      if (to == DType::Int64) return a_.vpmovsxdq(result, x);
      return to == DType::Float32 ? a_.vcvtdq2ps(result, x) : a_.vcvtdq2pd(result, x);
    case DType::Int64:
      return to == DType::Float32 ? a_.vcvtqq2ps(result, x) : a_.vcvtqq2pd(result, x);
    case DType::Float32:
      if (to == DType::Float64) return a_.vcvtps2pd(result, x);
      return to == DType::Int32 ? a_.vcvttps2dq(result, x) : a_.vcvttps2qq(result, x);
    default:
      if (to == DType::Float32) return a_.vcvtpd2ps(result, x);
      return to == DType::Int32 ? a_.vcvttpd2dq(result, x) : a_.vcvttpd2qq(result, x);
  }
}

}  // namespace dy2st::kernels::cpu::x86
