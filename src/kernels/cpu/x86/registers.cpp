#include "kernels/cpu/x86/registers.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace dy2st::kernels::cpu::x86 {
namespace {

using graph::DType;
using Form = Liveness::Form;

constexpr uint64_t bit(Register reg) { return reg == kNoRegister ? 0 : uint64_t{1} << reg; }

template <typename Visit>
void for_each(uint64_t registers, const Visit& visit) {
  for (; registers != 0; registers &= registers - 1) visit(std::countr_zero(registers));
}

Bank bank_of(Register reg) {
  return reg < kFirstVector ? Bank::General : reg < kFirstMask ? Bank::Vector : Bank::Mask;
}

}  // namespace

Registers::Registers(Assembler& assembler, const loop::Function& function, Liveness& liveness)
    : a_(assembler),
      function_(function),
      liveness_(liveness),
      where_(function.nodes.size(), kNoRegister),
      usual_(function.nodes.size(), kNoRegister),
      slot_(function.nodes.size(), -1),
      frame_bytes_(function.stack_bytes) {
  state_.holder.fill(kNone);
}

uint64_t Registers::bank_registers(Bank bank) const {
  if (bank == Bank::General) return 0xFFFF & ~bit(Xbyak::Operand::RSP);
  if (bank == Bank::Mask) return uint64_t{0xFE} << kFirstMask;  // k0 cannot mask.
  return uint64_t{has_avx512(function_.machine) ? 0xFFFFFFFF : 0xFFFF} << kFirstVector;
}

// Of a value's register. On AVX2 the lanes of a mask fill one, however many they are.
int Registers::bytes(Id id) const {
  const loop::Type type = liveness_.node(id).type;
  if (liveness_.bank(id) == Bank::General) return type.dtype == DType::Int64 ? 8 : 4;
  if (liveness_.bank(id) == Bank::Mask) return 2;
  return type.dtype == DType::Bool ? 32 : std::max(type.bytes(), 16);
}

Xbyak::Reg Registers::general(Register reg, Id id) const {
  return Xbyak::Reg32e(reg, 8 * bytes(id));
}

Xbyak::Xmm Registers::vector(Register reg, Id id) const {
  return vector_register(reg - kFirstVector, bytes(id));
}

void Registers::assign(Register reg, Id id, bool is_dirty) {
  vacate(reg);
  state_.holder[reg] = id;
  state_.occupied |= bit(reg);
  if (is_dirty) state_.dirty |= bit(reg);
  where_[id] = reg;
}

void Registers::vacate(Register reg) {
  if (state_.holder[reg] == kNone) return;
  where_[state_.holder[reg]] = kNoRegister;
  state_.holder[reg] = kNone;
  state_.occupied &= ~bit(reg);
  state_.dirty &= ~bit(reg);
}

int64_t Registers::reserve_slot(int bytes) {
  frame_bytes_ = (frame_bytes_ + bytes - 1) / bytes * bytes + bytes;
  return frame_bytes_ - bytes;
}

Xbyak::Address Registers::home(Id id) {
  const Xbyak::AddressFrame frame(8 * bytes(id));
  const Node& node = liveness_.node(id);
  if (node.is_constant()) {
    const int size = liveness_.bank(id) == Bank::Mask ? 0 : bytes(id) / node.type.lanes;
    const int width = node.type.is_vector() ? size : std::min(size, 8);
    uint8_t image[64] = {};
    for (int lane = 0; lane < node.type.lanes; ++lane) {
      int64_t bits = function_.lane_bits(node, lane);
      if (node.type.dtype == DType::Bool && liveness_.bank(id) == Bank::Vector) bits = -bits;
      std::memcpy(image + lane * size, &bits, width);
      if (liveness_.bank(id) == Bank::Mask) image[lane / 8] |= bits << lane % 8;
    }
    return frame[a_.pooled(image, bytes(id))];
  }
  if (slot_[id] < 0) {
    const bool is_vector = liveness_.bank(id) == Bank::Vector;
    std::vector<int32_t>& free = free_slots_[is_vector];
    if (free.empty())
      free.push_back(reserve_slot(is_vector ? std::max(function_.machine.vector_bytes, 16) : 8));
    slot_[id] = free.back();
    free.pop_back();
  }
  return frame[a_.rsp + slot_[id]];
}

void Registers::save(Register reg) {
  if ((state_.dirty & bit(reg)) == 0) return;
  const Id id = state_.holder[reg];
  switch (bank_of(reg)) {
    case Bank::General: a_.mov(home(id), general(reg, id)); break;
    case Bank::Vector: a_.vmovups(home(id), vector(reg, id)); break;
    case Bank::Mask: a_.kmovw(home(id), mask_register(reg)); break;
  }
  state_.dirty &= ~bit(reg);
  ++traffic.spills;
}

void Registers::evict(Register reg) {
  save(reg);
  vacate(reg);
}

void Registers::load(Register reg, Id id) {
  const Node& node = liveness_.node(id);
  const bool is_deferred = liveness_.form(id) == Form::Deferred;
  if (node.op == Opcode::Stack) {
    a_.lea(general(reg, id), a_.ptr[a_.rsp + node.imm]);
  } else if (node.op == Opcode::Table) {
    const std::span<const int64_t> words = function_.list(node);
    a_.lea(general(reg, id), a_.ptr[a_.pooled(words.data(), words.size_bytes())]);
  } else if (node.op == Opcode::Constant && bank_of(reg) == Bank::General) {
    a_.mov(general(reg, id), node.imm);
  } else if (node.op == Opcode::Constant && node.imm == 0 && bank_of(reg) == Bank::Vector) {
    const Xbyak::Xmm zero(reg - kFirstVector);
    a_.vxorps(zero, zero, zero);
  } else if (is_deferred && node.op == Opcode::LoadSplat) {
    a_.broadcast(vector(reg, id), a_.ptr[address(node)], node.type.dtype);
  } else if (is_deferred) {
    a_.vmovups(vector(reg, id), a_.ptr[address(node)]);
  } else {
    switch (bank_of(reg)) {
      case Bank::General: a_.mov(general(reg, id), home(id)); break;
      case Bank::Vector: a_.vmovups(vector(reg, id), home(id)); break;
      case Bank::Mask: a_.kmovw(mask_register(reg), home(id)); break;
    }
    traffic.reloads += !node.is_constant();
  }
}

void Registers::copy(Register to, Id id) {
  const Register from = where_[id];
  if (from == to) return;
  if (from == kNoRegister) return load(to, id);
  switch (bank_of(to)) {
    case Bank::General: a_.mov(general(to, id), general(from, id)); break;
    case Bank::Vector: a_.vmovaps(vector(to, id), vector(from, id)); break;
    case Bank::Mask: a_.kmovw(mask_register(to), mask_register(from)); break;
  }
  ++traffic.moves;
}

void Registers::relocate(Register from, Register to) {
  const Id id = state_.holder[from];
  const bool is_dirty = (state_.dirty & bit(from)) != 0;
  copy(to, id);
  vacate(from);
  assign(to, id, is_dirty);
}

Register Registers::allocate(Bank bank, uint64_t reusable, Register preferred) {
  const uint64_t all = bank_registers(bank);
  const uint64_t free = all & ((~state_.occupied & ~pinned_) | reusable);
  Register chosen = kNoRegister;
  if ((free & bit(preferred)) != 0) {
    chosen = preferred;
  } else if (free != 0) {
    chosen = std::countr_zero((free & ~lent_) != 0 ? free & ~lent_ : free);
  } else {
    // A value that is already in memory costs no store, and a constant often no load either.
    int64_t best = -1;
    for_each(all & ~pinned_, [&](Register reg) {
      const Id id = state_.holder[reg];
      const int64_t thrift = liveness_.form(id) == Form::Known ? 8
                             : (state_.dirty & bit(reg)) != 0  ? 1
                                                               : 2;
      const int64_t score = thrift * liveness_.distance(id, position_);
      if (score > best) {
        best = score;
        chosen = reg;
      }
    });
    if (chosen == kNoRegister) throw graph::InternalError("x86: out of registers");
    evict(chosen);
  }
  pinned_ |= bit(chosen);
  return chosen;
}

void Registers::pin(Id id) { pinned_ |= bit(where_[id]); }

Register Registers::temporary(Bank bank) { return allocate(bank); }

void Registers::claim(std::initializer_list<Register> temporaries) {
  for (const Register reg : temporaries) pinned_ |= bit(reg);
  for (const Register reg : temporaries) {
    if (state_.holder[reg] != kNone) relocate(reg, allocate(bank_of(reg)));
  }
}

Register Registers::use(Id id) {
  if (!in_register(id)) {
    const Register reg = allocate(liveness_.bank(id));
    load(reg, id);
    assign(reg, id, false);
  }
  pin(id);
  return where_[id];
}

Register Registers::modify(Id id) {
  const Register reg = use(id);
  state_.dirty |= bit(reg);
  return reg;
}

Xbyak::RegExp Registers::address(const Node& access) {
  const Node& base = liveness_.node(access.in[0]);
  Xbyak::RegExp sum =
      base.op == Opcode::Stack ? a_.rsp + base.imm : Xbyak::Reg64(use(access.in[0]));
  if (const Id index = access.in[1]; index != kNone) {
    const Register reg = use(index);
    sum = sum +
          (bank_of(reg) == Bank::General ? general(reg, index) : vector(reg, index)) * access.scale;
  }
  return sum + access.imm;
}

Source Registers::source(Id id, bool may_broadcast) {
  const Node& node = liveness_.node(id);
  if (!in_register(id) && node.op != Opcode::Stack && node.op != Opcode::Table) {
    if (liveness_.form(id) != Form::Deferred) return home(id);
    if (node.op == Opcode::Load) return Xbyak::AddressFrame(8 * bytes(id))[address(node)];
    if (may_broadcast) return Xbyak::AddressFrame(8 * bytes(id), true)[address(node)];
  }
  const Register reg = use(id);
  return bank_of(reg) == Bank::General ? general(reg, id) : vector(reg, id);
}

Register Registers::preferred() const {
  const Id variable = liveness_.destination(position_);
  return variable == kNone ? kNoRegister : usual_[variable];
}

Register Registers::define(Overlap overlap) {
  uint64_t reusable = 0;
  for_each(overlap == Overlap::Allowed ? pinned_ & state_.occupied : 0, [&](Register reg) {
    if (liveness_.end(state_.holder[reg]) <= position_) reusable |= bit(reg);
  });
  const Register reg = allocate(liveness_.bank(position_), reusable, preferred());
  assign(reg, position_, true);
  return reg;
}

Register Registers::define_as_copy(Id id) {
  if (dies_in_register(id)) {
    const Register reg = use(id);
    assign(reg, position_, true);
    return reg;
  }
  pin(id);
  const Register reg = define(Overlap::Forbidden);
  copy(reg, id);
  return reg;
}

void Registers::define_in(Id id, Register reg) { assign(reg, id, true); }

void Registers::finish() {
  // Deferred values end where they stand, which is before the node that loaded them.
  for_each(pinned_ & state_.occupied, [&](Register reg) {
    if (liveness_.end(state_.holder[reg]) < position_) vacate(reg);
  });
  pinned_ = 0;
  for (Id id = liveness_.first_death(position_); id != kNone; id = liveness_.next_death(id)) {
    if (in_register(id)) vacate(where_[id]);
    if (slot_[id] < 0) continue;
    free_slots_[liveness_.bank(id) == Bank::Vector].push_back(std::exchange(slot_[id], -1));
  }
}

void Registers::get_variable() {
  const Id variable = liveness_.node(position_).in[0];
  if (liveness_.form(position_) != Form::Taken) {
    define_as_copy(variable);
    return;
  }
  const Register reg = use(variable);
  usual_[variable] = reg;
  lent_ |= bit(reg);
  assign(reg, position_, true);
}

void Registers::set_variable() {
  const Id variable = liveness_.node(position_).in[0], content = liveness_.node(position_).in[1];
  if (content == variable) return;
  const Register present = where_[variable];
  lent_ &= ~bit(usual_[variable]);
  Register reg = where_[content];
  if (!dies_in_register(content)) {
    pinned_ |= bit(reg);
    reg = allocate(liveness_.bank(variable), bit(present),
                   present != kNoRegister ? present : usual_[variable]);
    copy(reg, content);
  }
  if (in_register(variable)) vacate(where_[variable]);
  assign(reg, variable, true);
}

void Registers::prepare_call() {
  uint64_t preserved = 0;
  for (const Register reg : kCalleeSaved) preserved |= bit(reg);
  for_each(state_.occupied & ~preserved, [&](Register reg) {
    const uint64_t shelter = bank_of(reg) == Bank::General ? preserved & ~state_.occupied : 0;
    if (shelter != 0 && (state_.dirty & bit(reg)) != 0)
      return relocate(reg, std::countr_zero(shelter));
    evict(reg);
  });
  const Node& call = liveness_.node(position_);
  for (size_t i = 0; i < call.in.size() && call.in[i] != kNone; ++i)
    copy(kArguments[i], call.in[i]);
}

void Registers::prepare_loop(const Liveness::Demand& demand) {
  // A temporary or a constant may need one more register than the loop's own values.
  constexpr int kSpare = 1, kLeastForOwn = 3;
  std::array<int, kBanks> left = {};
  for (int b = 0; b < kBanks; ++b) left[b] = std::popcount(bank_registers(static_cast<Bank>(b)));
  std::vector<Id> kept;
  uint64_t keep = 0;
  const auto consider = [&](Id id, bool is_variable) {
    const int b = static_cast<int>(liveness_.bank(id));
    const int own = demand.own[b] + kSpare;
    if ((keep & bit(where_[id])) != 0 ||
        left[b] <= (is_variable ? std::min(own, kLeastForOwn) : own))
      return;
    --left[b];
    keep |= bit(where_[id]);
    kept.push_back(id);
  };
  if (liveness_.node(position_).op == Opcode::For) consider(position_, true);
  for (const Id id : demand.variables) consider(id, true);
  for (const Id id : demand.invariants) consider(id, false);
  for_each(state_.occupied & ~keep, [&](Register reg) { consider(state_.holder[reg], false); });

  for_each(state_.occupied & ~keep, [&](Register reg) { evict(reg); });
  pinned_ = keep;
  for (const Id id : kept) use(id);
  pinned_ = 0;
}

Registers::State Registers::snapshot() {
  // Any path may change a variable, and would have to store it again to honour a clean copy.
  for_each(state_.occupied, [&](Register reg) {
    const Opcode op = liveness_.node(state_.holder[reg]).op;
    if (op == Opcode::Variable || op == Opcode::For) state_.dirty |= bit(reg);
  });
  return state_;
}

void Registers::restore(const State& state) {
  for_each(state_.occupied, [&](Register reg) { vacate(reg); });
  for_each(state.occupied, [&](Register reg) {
    if (is_live(state.holder[reg])) assign(reg, state.holder[reg], (state.dirty & bit(reg)) != 0);
  });
}

void Registers::conform(const State& target) {
  uint64_t wanted = 0, staying = 0;
  for_each(target.occupied, [&](Register reg) {
    const Id id = target.holder[reg];
    if (!is_live(id)) return;
    wanted |= bit(reg);
    staying |= bit(where_[id]);
    if (in_register(id) && (target.dirty & bit(reg)) == 0) save(where_[id]);
  });
  for_each(state_.occupied & ~staying, [&](Register reg) { evict(reg); });

  for (bool is_done = false; !is_done;) {
    Register blocked = kNoRegister;
    bool has_moved = false;
    for_each(wanted, [&](Register reg) {
      const Register from = where_[target.holder[reg]];
      if (from == kNoRegister || from == reg) return;
      if (state_.holder[reg] != kNone) {
        blocked = reg;
      } else {
        relocate(from, reg);
        has_moved = true;
      }
    });
    is_done = blocked == kNoRegister;
    if (is_done || has_moved) continue;
    // Only cycles are left.
    const uint64_t free = bank_registers(bank_of(blocked)) & ~state_.occupied;
    free != 0 ? relocate(blocked, std::countr_zero(free)) : evict(blocked);
  }
  for_each(wanted & ~state_.occupied, [&](Register reg) { load(reg, target.holder[reg]); });
  restore(target);
}

}  // namespace dy2st::kernels::cpu::x86
