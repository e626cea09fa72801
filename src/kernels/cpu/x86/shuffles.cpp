// Instructions that move values between lanes.
#include <algorithm>
#include <array>

#include "kernels/cpu/x86/generator.h"

namespace dy2st::kernels::cpu::x86 {
namespace {

using Xbyak::Xmm;

constexpr int kBlock = 4;  // The 32-bit words in 128 bits.

// A shuffle as 32-bit words: word i of the result is word picks[i] of two registers, or -1 for any.
using Picks = std::span<const int32_t>;

// An instruction's operands, as 0 for the first register and 1 for the second, and its immediate.
struct Match {
  std::array<int, 2> source = {-1, -1};
  std::array<int, 4> field = {-1, -1, -1, -1};

  uint8_t immediate(int count, int width) const {
    int bits = 0;
    for (int i = 0; i < count; ++i) bits |= std::max(field[i], 0) << i * width;
    return static_cast<uint8_t>(bits);
  }
};

bool agree(int& known, int value) {
  if (known < 0) known = value;
  return known == value;
}

// Tries a pattern, which says of word i, taken from word `from` of register `side`, whether it
// fits.
template <typename Pattern>
std::optional<Match> match(Picks picks, const Pattern& fits) {
  const int count = static_cast<int>(picks.size());
  Match found;
  for (int i = 0; i < count; ++i) {
    if (picks[i] >= 0 && !fits(found, i, picks[i] / count, picks[i] % count)) return std::nullopt;
  }
  for (int k = 0; k < 2; ++k) found.source[k] = std::max(found.source[k], 0);
  return found;
}

// vshufps: each block takes any two words of one register's block, then two of the other's.
std::optional<Match> match_within_blocks(Picks picks) {
  return match(picks, [](Match& m, int i, int side, int from) {
    return from / kBlock == i / kBlock && agree(m.source[i % kBlock / 2], side) &&
           agree(m.field[i % kBlock], from % kBlock);
  });
}

// vunpcklps and vunpckhps: each block alternates between the low (or high) words of two.
std::optional<Match> match_unpack(Picks picks) {
  return match(picks, [](Match& m, int i, int side, int from) {
    return from / kBlock == i / kBlock && from % 2 == i % kBlock / 2 &&
           agree(m.source[i % 2], side) && agree(m.field[0], from % kBlock / 2);
  });
}

// vshuff32x4: half of the blocks come from one register, and the rest from the other.
std::optional<Match> match_whole_blocks(Picks picks) {
  const int half = static_cast<int>(picks.size()) / 2;
  return match(picks, [half](Match& m, int i, int side, int from) {
    return from % kBlock == i % kBlock && agree(m.source[i / half], side) &&
           agree(m.field[i / kBlock], from / kBlock);
  });
}

// xbyak types the operands of some instructions as Ymm, of which a Zmm is a kind.
Xbyak::Ymm as_ymm_or_zmm(const Xmm& reg) { return reg.isZMM() ? zmm_of(reg) : ymm_of(reg); }

constexpr uint8_t kEvenWords = 0x88, kSwapMiddleQuarters = 0xD8;

}  // namespace

void Generator::emit_across_lanes(const Node& node) {
  const Id x = node.in[0];
  switch (node.op) {
    case Opcode::Broadcast: return emit_broadcast(node);
    case Opcode::First:
      if (!is_float(node.type.dtype)) return emit_scalar_bitcast(node);
      registers_.define_as_copy(x);
      return;
    case Opcode::Half: return emit_half(node);
    case Opcode::Concat: return emit_concat(node);
    case Opcode::Shuffle: return emit_shuffle(node);
    case Opcode::Permute: {
      const Xbyak::Ymm positions = as_ymm_or_zmm(vector(node.in[1]));
      const Source table = registers_.source(x);
      return a_.vpermps(as_ymm_or_zmm(vector_result()), positions, table);
    }
    default: break;
  }
  if (avx512_) {
    const Xbyak::Opmask bits = mask(x);
    return a_.kmovw(general_result().cvt32(), bits);
  }
  const Xmm signs = vector(x);
  const Xbyak::Reg result = general_result();
  type_of(x).lanes == 8 ? a_.vmovmskps(result, signs) : a_.vmovmskpd(result, signs);
}

void Generator::emit_broadcast(const Node& node) {
  const Id x = node.in[0];
  if (is_float(node.type.dtype)) {
    const Source number = registers_.source(x);
    return a_.broadcast(vector_result(), number, node.type.dtype);
  }
  const Xbyak::Reg number = general(x);
  const Xmm result = vector_result();
  if (avx512_) {
    return is_64_bit(x) ? a_.vpbroadcastq(result, number.cvt64())
                        : a_.vpbroadcastd(result, number.cvt32());
  }
  is_64_bit(x) ? a_.vmovq(xmm_of(result), number.cvt64()) : a_.vmovd(xmm_of(result), number);
  a_.broadcast(result, xmm_of(result), node.type.dtype);
}

void Generator::emit_half(const Node& node) {
  const Id x = node.in[0];
  const bool is_high = node.imm == 1;
  if (liveness_.bank(x) == Bank::Mask) {
    const Xbyak::Opmask whole = mask(x);
    return is_high ? a_.kshiftrw(mask_result(), whole, 8) : a_.kmovb(mask_result(), whole);
  }
  if (!is_high && node.type.dtype != DType::Bool) {
    registers_.define_as_copy(x);
    return;
  }
  const Xmm whole = vector(x);
  const Xmm result = vector_result();
  if (avx512_) return a_.vextractf32x8(result, zmm_of(whole), 1);
  if (is_high) a_.vextractf128(xmm_of(result), ymm_of(whole), 1);
  if (node.type.dtype == DType::Bool) a_.vpmovsxdq(result, xmm_of(is_high ? result : whole));
}

void Generator::emit_concat(const Node& node) {
  if (liveness_.bank(position_) == Bank::Mask) {
    const Xbyak::Opmask low = mask(node.in[0]), high = mask(node.in[1]);
    return a_.kunpckbw(mask_result(), high, low);
  }
  const Xmm low = vector(node.in[0]);
  const Source high = registers_.source(node.in[1]);
  const Xmm result = vector_result();
  if (avx512_) return a_.vinsertf32x8(zmm_of(result), zmm_of(low), high, 1);
  if (node.type.dtype != DType::Bool) return a_.vinsertf128(ymm_of(result), ymm_of(low), high, 1);
  a_.vshufps(result, low, high, kEvenWords);
  a_.vpermpd(ymm_of(result), result, kSwapMiddleQuarters);
}

// Narrows four 64-bit lanes into another register.
Xmm Generator::even_words(const Xmm& from, const Xmm& to) {
  a_.vextractf128(to, ymm_of(from), 1);
  a_.vshufps(to, xmm_of(from), to, kEvenWords);
  return to;
}

void Generator::emit_shuffle(const Node& node) {
  const int count = node.type.bytes() / 4, words = count / node.type.lanes;
  std::array<int32_t, 16> storage;
  for (int i = 0; i < count; ++i) {
    const auto lane = static_cast<int32_t>(function_.list(node)[i / words]);
    storage[i] = lane < 0 ? -1 : lane * words + i % words;
  }
  const Picks picks(storage.data(), count);

  Xmm result, first;
  const auto operands = [&](const Match& m) {
    first = vector(node.in[m.source[0]]);
    const Source second = registers_.source(node.in[m.source[1]]);
    result = vector_result();
    return second;
  };
  if (const std::optional<Match> m = match_within_blocks(picks)) {
    const Source second = operands(*m);
    return a_.vshufps(result, first, second, m->immediate(4, 2));
  }
  if (const std::optional<Match> m = match_unpack(picks)) {
    const Source second = operands(*m);
    return m->field[0] == 1 ? a_.vunpckhps(result, first, second)
                            : a_.vunpcklps(result, first, second);
  }
  if (const std::optional<Match> m = match_whole_blocks(picks); m && count > kBlock) {
    const Source second = operands(*m);
    if (!avx512_)
      return a_.vperm2f128(ymm_of(result), ymm_of(first), second, m->immediate(2, 4) | 0x20);
    const uint8_t blocks = count == 16 ? m->immediate(4, 2) : m->immediate(2, 1);
    return a_.vshuff32x4(as_ymm_or_zmm(result), as_ymm_or_zmm(first), second, blocks);
  }
  if (!avx512_ && count == 8) {
    const std::array<int32_t, 8> swapped = {picks[0], picks[1], picks[4], picks[5],
                                            picks[2], picks[3], picks[6], picks[7]};
    if (const std::optional<Match> m = match_within_blocks(swapped)) {
      const Source second = operands(*m);
      a_.vshufps(result, first, second, m->immediate(4, 2));
      return a_.vpermpd(ymm_of(result), result, kSwapMiddleQuarters);
    }
  }
  emit_general_shuffle(node, picks);
}

void Generator::emit_general_shuffle(const Node& node, Picks picks) {
  const int count = static_cast<int>(picks.size());
  const Xbyak::Address positions = a_.ptr[a_.pooled(picks.data(), picks.size_bytes())];
  const Xmm x = vector(node.in[0]), y = vector(node.in[1]);
  if (avx512_) {
    const Xmm result = vector_result(Overlap::Forbidden);
    a_.vmovups(result, positions);
    return a_.vpermi2ps(result, x, y);
  }
  // Each register is permuted on its own, unless its words are in place, and the two are blended.
  int from_second = 0;
  bool moves[2] = {};
  for (int i = 0; i < count; ++i) {
    from_second |= (picks[i] >= count) << i;
    if (picks[i] >= 0 && picks[i] % count != i) moves[picks[i] / count] = true;
  }
  Xmm sides[] = {x, y};
  const Xmm spare = spare_vector(node.type.bytes());
  const Xmm result = vector_result(Overlap::Forbidden);
  if (moves[0] || moves[1]) a_.vmovups(spare, positions);
  for (int side = 0; side < 2; ++side) {
    if (!moves[side]) continue;
    const Xmm& to = side == 0 ? result : spare;
    count == kBlock ? a_.vpermilps(to, sides[side], spare)
                    : a_.vpermps(ymm_of(to), ymm_of(spare), sides[side]);
    sides[side] = to;
  }
  if (from_second != 0 || !moves[0]) a_.vblendps(result, sides[0], sides[1], from_second);
}

}  // namespace dy2st::kernels::cpu::x86
