// Float16, and integers of 1 or 2 bytes, between memory and the 32-bit lanes that hold them, one or
// several to a lane.
#include <array>
#include <cstdint>

#include "kernels/cpu/x86/generator.h"

namespace dy2st::kernels::cpu::x86 {

using Xbyak::Address;
using Xbyak::Xmm;

void Generator::emit_narrow_load(const Node& node, const Address& address) {
  const DType dtype = node.narrow.value();
  if (!node.type.is_vector()) {
    const Address element = (item_size(dtype) == 1 ? a_.byte : a_.word)[address.getRegExp()];
    if (is_unsigned(dtype)) return a_.movzx(general_result(), element);
    if (is_integer(dtype)) return a_.movsx(general_result(), element);
    const Xbyak::Reg32 bits = spare_general();
    const Xmm result = vector_result();
    a_.movzx(bits, element);
    a_.vmovd(result, bits);
    return a_.vcvtph2ps(result, result);
  }
  const Xbyak::Opmask on = node.in[2] == kNone ? a_.k0 : mask(node.in[2]);
  const Xmm result = node.in[2] == kNone ? vector_result() : vector_result() | on | a_.T_z;
  switch (dtype) {
    case DType::Int8: return a_.vpmovsxbd(result, address);
    case DType::UInt8: return a_.vpmovzxbd(result, address);
    case DType::Int16: return a_.vpmovsxwd(result, address);
    case DType::UInt16: return a_.vpmovzxwd(result, address);
    default: return a_.vcvtph2ps(result, address);
  }
}

void Generator::emit_narrow_store(const Node& node, const Address& address) {
  const DType dtype = node.narrow.value();
  const Id value = node.in[3];
  const auto size = static_cast<int>(item_size(dtype));
  if (!node.type.is_vector()) {
    if (is_float(dtype)) return a_.vpextrw(address, to_halves(value), 0);
    const Xbyak::Reg number = general(value);
    return size == 1 ? a_.mov(address, number.cvt8()) : a_.mov(address, number.cvt16());
  }
  const Xmm packed = is_float(dtype) ? to_halves(value) : to_low_bytes(value, size);
  if (node.in[2] == kNone) return store_packed(address, packed, size * node.type.lanes);
  const Address masked = address | mask(node.in[2]);
  size == 1 ? a_.vmovdqu8(masked, packed) : a_.vmovdqu16(masked, packed);
}

void Generator::emit_round_to_half(const Node& node) {
  const Xmm halves = to_halves(node.in[0]);
  a_.vcvtph2ps(vector_result(), halves);
}

void Generator::emit_packed(const Node& node) {
  const Xmm x = vector(node.in[0]);
  const Source y = registers_.source(node.in[1], false);
  switch (static_cast<loop::PackedOp>(node.imm)) {
    case loop::PackedOp::Add: return a_.vpaddb(vector_result(), x, y);
    case loop::PackedOp::Sub: return a_.vpsubb(vector_result(), x, y);
    case loop::PackedOp::Min: return a_.vpminub(vector_result(), x, y);
    case loop::PackedOp::Max: return a_.vpmaxub(vector_result(), x, y);
    case loop::PackedOp::MulPairs: return a_.vpmullw(vector_result(), x, y);
    case loop::PackedOp::MulHighPairs: return a_.vpmulhuw(vector_result(), x, y);
    case loop::PackedOp::Equal: break;
  }
  if (!avx512_) return a_.vpcmpeqb(vector_result(), x, y);
  const Xbyak::Opmask equal = spare_mask();
  a_.vpcmpeqb(equal, x, y);
  a_.vpmovm2b(vector_result(), equal);
}

Xmm Generator::to_halves(Id floats) {
  constexpr uint8_t kToNearest = 0, kClearUpperLanes = 0x0E;
  const Xmm wide = vector(floats), halves = spare_vector(type_of(floats).bytes() / 2);
  const bool is_scalar = !type_of(floats).is_vector();
  // What lies beside a scalar might overflow, and raise a flag.
  if (is_scalar) a_.vinsertps(halves, wide, wide, kClearUpperLanes);
  a_.vcvtps2ph(halves, is_scalar ? halves : wide, kToNearest);
  return halves;
}

Xmm Generator::to_low_bytes(Id integers, int size) {
  const Xmm wide = vector(integers), packed = spare_vector(type_of(integers).lanes * size);
  if (avx512_) {
    size == 1 ? a_.vpmovdb(packed, wide) : a_.vpmovdw(packed, wide);
    return packed;
  }
  // Each half of the register is packed on its own, and then the two are joined.
  std::array<uint8_t, 32> picks;
  for (int i = 0; i < std::ssize(picks); ++i) picks[i] = (i / size * 4 + i % size) % 16;
  const Xmm both = vector_register(packed.getIdx(), type_of(integers).bytes());
  a_.vpshufb(both, wide, a_.ptr[a_.pooled(picks.data(), picks.size())]);
  if (both.isXMM()) return packed;
  const Xmm high = spare_vector(16);
  a_.vextracti128(high, ymm_of(both), 1);
  size == 1 ? a_.vpunpckldq(packed, packed, high) : a_.vpunpcklqdq(packed, packed, high);
  return packed;
}

void Generator::store_packed(const Address& address, const Xmm& packed, int bytes) {
  if (bytes > 8) return a_.vmovups(address, packed);
  bytes == 8 ? a_.vmovsd(address, packed) : a_.vmovss(address, packed);
}

}  // namespace dy2st::kernels::cpu::x86
