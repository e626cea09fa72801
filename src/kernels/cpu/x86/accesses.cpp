// Loads and stores.
#include <algorithm>

#include "kernels/cpu/x86/generator.h"

namespace dy2st::kernels::cpu::x86 {

using Xbyak::Address;
using Xbyak::Xmm;

void Generator::emit_access(const Node& node) {
  const Xbyak::RegExp sum = registers_.address(node);
  const Address address = a_.ptr[sum];
  const bool is_vector = node.type.is_vector(), is_bool = node.type.dtype == DType::Bool;
  switch (node.op) {
    case Opcode::Load:
      if (node.narrow) return emit_narrow_load(node, address);
      if (!is_vector) return emit_scalar_load(node, address);
      return is_bool ? emit_bool_load(node, address) : emit_vector_load(node, address);
    case Opcode::Store:
      if (node.narrow) return emit_narrow_store(node, address);
      if (!is_vector) return emit_scalar_store(node, address);
      return is_bool ? emit_bool_store(node, address) : emit_vector_store(node, sum);
    case Opcode::LoadSplat: return a_.broadcast(vector_result(), address, node.type.dtype);
    case Opcode::Gather: return emit_gather(node, address);
    case Opcode::Scatter: return emit_scatter(node, address);
    default: return a_.prefetcht0(address);
  }
}

void Generator::emit_scalar_load(const Node& node, const Address& address) {
  switch (node.type.dtype) {
    case DType::Float32: return a_.vmovss(vector_result(), address);
    case DType::Float64: return a_.vmovsd(vector_result(), address);
    case DType::Bool: {
      // Setting a register's low byte waits for its last value, so that had better be this one.
      const Xbyak::Reg flag = general_result();
      a_.movzx(flag, a_.byte[address.getRegExp()]);
      a_.test(flag, flag);
      return a_.setne(flag.cvt8());
    }
    default: return a_.mov(general_result(), address);
  }
}

void Generator::emit_scalar_store(const Node& node, const Address& address) {
  const Id value = node.in[3];
  switch (node.type.dtype) {
    case DType::Float32: return a_.vmovss(address, vector(value));
    case DType::Float64: return a_.vmovsd(address, vector(value));
    case DType::Bool: return a_.mov(address, general(value).cvt8());
    default: return a_.mov(address, general(value));
  }
}

void Generator::emit_vector_load(const Node& node, const Address& address) {
  const bool wide = is_64_bit(position_);
  if (node.in[2] == kNone) return a_.vmovups(vector_result(), address);
  if (avx512_) {
    const Xbyak::Opmask on = mask(node.in[2]);
    const Xmm result = vector_result() | on | a_.T_z;
    return wide ? a_.vmovupd(result, address) : a_.vmovups(result, address);
  }
  const Xmm on = mask_for(node.in[2], node.type);
  const Xmm result = vector_result();
  wide ? a_.vmaskmovpd(result, on, address) : a_.vmaskmovps(result, on, address);
}

void Generator::emit_vector_store(const Node& node, const Xbyak::RegExp& address) {
  const bool wide = is_64_bit(position_);
  const Xmm value = vector(node.in[3]);
  if (node.in[2] == kNone) return a_.vmovups(a_.ptr[address], value);
  if (avx512_) {
    const Address masked = a_.ptr[address] | mask(node.in[2]);
    return wide ? a_.vmovupd(masked, value) : a_.vmovups(masked, value);
  }
  if (at(node.in[2]).op == Opcode::Literal) {
    const std::span<const int64_t> lanes = function_.list(at(node.in[2]));
    if (std::ranges::is_sorted(lanes, std::greater())) {
      const auto count = static_cast<int>(std::ranges::count(lanes, 1));
      return store_first_bytes(address, value, count * (wide ? 8 : 4));
    }
  }
  const Xmm on = mask_for(node.in[2], node.type);
  wide ? a_.vmaskmovpd(a_.ptr[address], on, value) : a_.vmaskmovps(a_.ptr[address], on, value);
}

// AMD's masked stores take tens of cycles, so a constant tail is stored in pieces.
void Generator::store_first_bytes(const Xbyak::RegExp& address, Xmm value, int bytes) {
  int done = 0;
  if (bytes >= 16) {
    a_.vmovups(a_.ptr[address], xmm_of(value));
    done = 16;
    if (bytes == done) return;
    const Xmm high = spare_vector(16);
    a_.vextractf128(high, ymm_of(value), 1);
    value = high;
  }
  if (bytes - done >= 8) {
    a_.vmovsd(a_.ptr[address + done], xmm_of(value));
    done += 8;
  }
  if (bytes > done) a_.vextractps(a_.ptr[address + done], xmm_of(value), done % 16 / 4);
}

void Generator::emit_bool_load(const Node& node, const Address& address) {
  if (!avx512_) {
    const Xmm result = vector_result();
    node.type.lanes == 8 ? a_.vpmovzxbd(result, address) : a_.vpmovzxbq(result, address);
    const Address zeros = repeated(0, 32);
    return node.type.lanes == 8 ? a_.vpcmpgtd(result, result, zeros)
                                : a_.vpcmpgtq(result, result, zeros);
  }
  const Xmm bytes = spare_vector(16);
  if (node.in[2] != kNone) {
    a_.vmovdqu8(bytes | mask(node.in[2]) | a_.T_z, address);
  } else {
    node.type.lanes == 16 ? a_.vmovups(bytes, address) : a_.vmovsd(bytes, address);
  }
  a_.vptestmb(mask_result(), bytes, bytes);
}

void Generator::emit_bool_store(const Node& node, const Address& address) {
  const Xmm bytes = spare_vector(16);
  if (avx512_) {
    a_.vmovdqu8(bytes | mask(node.in[3]) | a_.T_z, repeated(1, 16));
    if (node.in[2] != kNone) return a_.vmovdqu8(address | mask(node.in[2]), bytes);
  } else {
    const Xmm value = vector(node.in[3]);
    a_.vextractf128(bytes, ymm_of(value), 1);
    a_.vpackssdw(bytes, xmm_of(value), bytes);
    if (node.type.lanes == 4) a_.vpackssdw(bytes, bytes, bytes);
    a_.vpacksswb(bytes, bytes, bytes);
    a_.vpabsb(bytes, bytes);
  }
  store_packed(address, bytes, node.type.lanes);
}

// Gathers and scatters clear their mask as they go.
Xbyak::Opmask Generator::disposable_mask(Id mask) {
  const Xbyak::Opmask copy = spare_mask();
  mask == kNone ? a_.kxnorw(copy, a_.k0, a_.k0) : a_.kmovw(copy, this->mask(mask));
  return copy;
}

void Generator::emit_gather(const Node& node, const Address& address) {
  const bool wide = is_64_bit(position_), wide_index = is_64_bit(node.in[1]);
  if (avx512_) {
    const Xbyak::Opmask on = disposable_mask(node.in[2]);
    const Xmm result = vector_result(Overlap::Forbidden);
    a_.vxorps(xmm_of(result), xmm_of(result), xmm_of(result));
    if (wide)
      return wide_index ? a_.vgatherqpd(result | on, address) : a_.vgatherdpd(result | on, address);
    return wide_index ? a_.vgatherqps(result | on, address) : a_.vgatherdps(result | on, address);
  }
  const Xmm on = spare_vector(node.type.bytes());
  node.in[2] == kNone ? a_.vpcmpeqd(on, on, on) : a_.vmovaps(on, mask_for(node.in[2], node.type));
  const Xmm result = vector_result(Overlap::Forbidden);
  a_.vxorps(result, result, result);
  if (wide)
    return wide_index ? a_.vgatherqpd(result, address, on) : a_.vgatherdpd(result, address, on);
  wide_index ? a_.vgatherqps(result, address, on) : a_.vgatherdps(result, address, on);
}

void Generator::emit_scatter(const Node& node, const Address& address) {
  const Xmm value = vector(node.in[3]);
  const Address masked = address | disposable_mask(node.in[2]);
  const bool wide_index = is_64_bit(node.in[1]);
  if (is_64_bit(position_))
    return wide_index ? a_.vscatterqpd(masked, value) : a_.vscatterdpd(masked, value);
  wide_index ? a_.vscatterqps(masked, value) : a_.vscatterdps(masked, value);
}

}  // namespace dy2st::kernels::cpu::x86
