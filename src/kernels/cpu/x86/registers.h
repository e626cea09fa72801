// The register allocator. It works in the same single pass that selects instructions: a value is
// loaded when an instruction needs it, and the one evicted is the one that is needed last. Where
// paths of control meet, one of them is made to agree with the other's State.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "kernels/cpu/x86/assembler.h"
#include "kernels/cpu/x86/liveness.h"

namespace dy2st::kernels::cpu::x86 {

// Every register of every bank has one number.
using Register = int;
constexpr Register kFirstVector = 16, kFirstMask = 48, kRegisters = 56, kNoRegister = -1;

// Whether an instruction may write its result before it has read all of its operands.
enum class Overlap { Allowed, Forbidden };

class Registers {
 public:
  // A live value that is in no register is in memory.
  struct State {
    std::array<Id, kRegisters> holder;
    uint64_t occupied = 0;
    uint64_t dirty = 0;  // Holds the only copy.
  };

  Registers(Assembler& assembler, const loop::Function& function, Liveness& liveness);

  // Each node's code goes between these two. Between them, every register that has been handed
  // out stays put. No call here changes the flags.
  void begin(Id position) { position_ = position; }
  void finish();

  Register use(Id id);
  void pin(Id id);  // Keeps it in its register, if it is in one.
  Register temporary(Bank bank);
  void claim(std::initializer_list<Register> temporaries);  // Before any other call for the node.

  // The value where it is. Only a deferred splat needs `may_broadcast` to stay in memory.
  Source source(Id id, bool may_broadcast = true);
  Xbyak::RegExp address(const Node& access);

  // The register for the current node's result. These come after the calls for its operands.
  Register define(Overlap overlap = Overlap::Allowed);
  Register define_as_copy(Id id);  // The value's own register, if it dies here.
  void define_in(Id id, Register reg);

  bool in_register(Id id) const { return where_[id] != kNoRegister; }
  bool dies_in_register(Id id) const { return in_register(id) && liveness_.end(id) == position_; }
  bool is_at_destination(Id id) const { return in_register(id) && where_[id] == preferred(); }

  void get_variable();
  void set_variable();
  Register modify(Id id);  // For an instruction that changes the value in place.

  // Saves what a C function may overwrite, and puts the node's operands in argument registers.
  void prepare_call();

  // Chooses what stays in registers throughout the loop that starts at the current node.
  void prepare_loop(const Liveness::Demand& demand);
  State snapshot();
  void restore(const State& state);   // At the start of another path from a snapshot.
  void conform(const State& target);  // Emits the moves that make the state `target`.

  Xbyak::Reg general(Register reg, Id id) const;
  Xbyak::Xmm vector(Register reg, Id id) const;

  int64_t frame_bytes() const { return frame_bytes_; }
  int64_t reserve_slot(int bytes);
  Code::Overhead traffic;  // All that has been emitted so far.

 private:
  uint64_t bank_registers(Bank bank) const;
  int bytes(Id id) const;
  bool is_live(Id id) const { return id != kNone && liveness_.end(id) >= position_; }
  Register preferred() const;
  Register allocate(Bank bank, uint64_t reusable = 0, Register preferred = kNoRegister);

  void assign(Register reg, Id id, bool is_dirty);
  void vacate(Register reg);
  void save(Register reg);
  void evict(Register reg);
  void relocate(Register from, Register to);

  Xbyak::Address home(Id id);
  void load(Register reg, Id id);
  void copy(Register to, Id id);  // From wherever it is.

  Assembler& a_;
  const loop::Function& function_;
  Liveness& liveness_;
  Id position_ = 0;
  State state_;
  uint64_t pinned_ = 0;
  uint64_t lent_ = 0;                   // Belongs to a variable whose Set is still to come.
  std::vector<Register> where_;         // By value.
  std::vector<Register> usual_;         // By variable: the register that it last lent.
  std::vector<int32_t> slot_;           // By value: its offset in the frame, or -1.
  std::vector<int32_t> free_slots_[2];  // Of words, and of vectors.
  int64_t frame_bytes_;
};

// In the order of the System V calling convention.
constexpr Register kArguments[] = {Xbyak::Operand::RDI, Xbyak::Operand::RSI, Xbyak::Operand::RDX,
                                   Xbyak::Operand::RCX, Xbyak::Operand::R8,  Xbyak::Operand::R9};
constexpr Register kCalleeSaved[] = {Xbyak::Operand::RBX, Xbyak::Operand::RBP, Xbyak::Operand::R12,
                                     Xbyak::Operand::R13, Xbyak::Operand::R14, Xbyak::Operand::R15};

inline Xbyak::Opmask mask_register(Register reg) { return Xbyak::Opmask(reg - kFirstMask); }

}  // namespace dy2st::kernels::cpu::x86
