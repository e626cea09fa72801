// Instruction selection. One Generator walks a function once; its methods are spread over
// generator.cpp (the frame and control flow), scalars.cpp, vectors.cpp, shuffles.cpp,
// accesses.cpp and narrow.cpp.
#pragma once

#include <deque>
#include <optional>

#include "kernels/cpu/x86/assembler.h"
#include "kernels/cpu/x86/liveness.h"
#include "kernels/cpu/x86/registers.h"

namespace dy2st::kernels::cpu::x86 {

using graph::DType;

// The low four bits of jcc, setcc and cmovcc. Flipping the lowest negates one.
enum class Condition : uint8_t {
  Below = 2,
  AboveOrEqual = 3,
  Equal = 4,
  NotEqual = 5,
  BelowOrEqual = 6,
  Above = 7,
  Less = 12,
  GreaterOrEqual = 13,
  LessOrEqual = 14,
  Greater = 15,
};

constexpr Condition negated(Condition condition) {
  return static_cast<Condition>(static_cast<uint8_t>(condition) ^ 1);
}

class Generator {
 public:
  explicit Generator(const loop::Function& function);
  Code run();

 private:
  struct Body {
    Id opener;
    Registers::State meeting;  // At the top of a loop, or where the paths of a branch join.
    Registers::State exit;     // Of a Loop.
    Xbyak::Label top, after;
    std::optional<Code::Overhead> traffic_before;  // Of an innermost loop.
    bool is_aside = false;  // A rare branch, whose code lies apart from the rest.
  };

  // generator.cpp
  void emit(const Node& node);
  void emit_control(const Node& node);
  void enter();
  void leave(Id result);
  void open_loop(const Node& node);
  void close_loop(Body& body);
  void compare_counter(Id loop);
  void jump_if(Condition condition, const Xbyak::Label& target);
  void emit_call(const Node& node);

  // scalars.cpp: results in general registers, and scalar floats made from them.
  void emit_general(const Node& node);
  void emit_integer_arithmetic(const Node& node);
  void emit_integer_shift(const Node& node);
  void emit_in_rax_and_rdx(const Node& node);
  void emit_integer_select(const Node& node);
  void emit_scalar_compare(const Node& node);
  void emit_scalar_conversion(const Node& node);
  void emit_scalar_bitcast(const Node& node);
  Condition compare_to_flags(const Node& compare);
  Condition test(Id condition);
  void set_from_flags(Condition condition, const Xbyak::Reg& result);
  void move_if(Condition condition, const Xbyak::Reg& to, const Xbyak::Operand& from);
  std::optional<int32_t> immediate(Id id) const;

  // vectors.cpp: lane by lane, including scalar floats.
  void emit_lanewise(const Node& node);
  void emit_binary(const Node& node);
  void emit_fma(const Node& node);
  void emit_unary(const Node& node);
  void emit_shift(const Node& node);
  void emit_mask_logic(const Node& node);
  void emit_compare(const Node& node);
  void emit_compare_avx2(const Node& node);
  void emit_select(const Node& node);
  template <typename Mask>
  void compare_scalars(const Mask& result, const Node& compare);
  Xbyak::Xmm scalar_mask(const Node& select);
  Xbyak::Opmask scalar_mask_avx512(const Node& select);
  void emit_conversion(const Node& node);
  Xbyak::Xmm mask_for(Id mask, loop::Type type);

  // shuffles.cpp
  void emit_across_lanes(const Node& node);
  void emit_broadcast(const Node& node);
  void emit_half(const Node& node);
  void emit_concat(const Node& node);
  void emit_shuffle(const Node& node);
  void emit_general_shuffle(const Node& node, std::span<const int32_t> picks);
  Xbyak::Xmm even_words(const Xbyak::Xmm& from, const Xbyak::Xmm& to);

  // accesses.cpp
  void emit_access(const Node& node);
  void emit_scalar_load(const Node& node, const Xbyak::Address& address);
  void emit_vector_load(const Node& node, const Xbyak::Address& address);
  void emit_bool_load(const Node& node, const Xbyak::Address& address);
  void emit_scalar_store(const Node& node, const Xbyak::Address& address);
  void emit_vector_store(const Node& node, const Xbyak::RegExp& address);
  void emit_bool_store(const Node& node, const Xbyak::Address& address);
  void store_first_bytes(const Xbyak::RegExp& address, Xbyak::Xmm value, int bytes);
  void emit_gather(const Node& node, const Xbyak::Address& address);
  void emit_scatter(const Node& node, const Xbyak::Address& address);
  Xbyak::Opmask disposable_mask(Id mask);

  // narrow.cpp: elements of 1 or 2 bytes.
  void emit_narrow_load(const Node& node, const Xbyak::Address& address);
  void emit_narrow_store(const Node& node, const Xbyak::Address& address);
  void emit_round_to_half(const Node& node);
  void emit_packed(const Node& node);
  Xbyak::Xmm to_halves(Id floats);
  Xbyak::Xmm to_low_bytes(Id integers, int size);
  void store_packed(const Xbyak::Address& address, const Xbyak::Xmm& packed, int bytes);

  const Node& at(Id id) const { return liveness_.node(id); }
  loop::Type type_of(Id id) const { return at(id).type; }
  bool is_64_bit(Id id) const { return item_size(type_of(id).dtype) == 8; }

  // Registers, as xbyak's types.
  Xbyak::Reg general(Id id) { return registers_.general(registers_.use(id), id); }
  Xbyak::Xmm vector(Id id) { return registers_.vector(registers_.use(id), id); }
  Xbyak::Opmask mask(Id id) { return mask_register(registers_.use(id)); }
  Xbyak::Reg general_result(Overlap overlap = Overlap::Allowed) {
    return registers_.general(registers_.define(overlap), position_);
  }
  Xbyak::Xmm vector_result(Overlap overlap = Overlap::Allowed) {
    return registers_.vector(registers_.define(overlap), position_);
  }
  Xbyak::Opmask mask_result() { return mask_register(registers_.define()); }
  Xbyak::Reg32 spare_general() { return Xbyak::Reg32(registers_.temporary(Bank::General)); }
  Xbyak::Xmm spare_vector(int bytes) {
    return vector_register(registers_.temporary(Bank::Vector) - kFirstVector, bytes);
  }
  Xbyak::Opmask spare_mask() { return mask_register(registers_.temporary(Bank::Mask)); }

  // A pooled vector of `bytes` equal bytes.
  Xbyak::Address repeated(uint8_t byte, int bytes);

  const loop::Function& function_;
  const bool avx512_;
  Liveness liveness_;
  Assembler a_;
  Registers registers_;
  Id position_ = 0;
  std::deque<Body> bodies_;  // The open ones. Labels must not move.
  size_t frame_size_offset_ = 0;
  int64_t saved_stack_pointer_ = 0;
  Code::Overhead overhead_;
};

}  // namespace dy2st::kernels::cpu::x86
