#include "kernels/cpu/x86/generator.h"

#include <algorithm>
#include <ranges>
#include <sstream>
#include <utility>

#include "graph/log.h"
#include "kernels/cpu/x86/perf_map.h"

namespace dy2st::kernels::cpu::x86 {
namespace {

using loop::Role;

// Bounds, so that the buffer never moves. Pages that stay untouched cost nothing.
size_t pool_capacity(const loop::Function& function) {
  size_t bytes = 256;
  for (const Node& node : function.nodes) {
    if (node.is_constant() || node.op == Opcode::Shuffle) bytes += 256;
    if (node.op == Opcode::Table) bytes += function.list(node).size_bytes() + 64;
  }
  return bytes + 1024;
}

size_t code_capacity(const loop::Function& function) {
  constexpr size_t kInstruction = 12;
  size_t bytes = 0;
  for (const Node& node : function.nodes) {
    const bool moves_everything = role(node.op) == Role::Control || node.op == Opcode::Call;
    bytes += kInstruction * (moves_everything ? 4 * kRegisters : 20);
  }
  return bytes;
}

std::string hex_dump(const std::string& name, std::span<const uint8_t> code) {
  constexpr size_t kBytesPerLine = 32;
  std::ostringstream out;
  out << name << ": " << code.size() << " bytes" << std::hex;
  for (size_t i = 0; i < code.size(); ++i) {
    out << (i % kBytesPerLine == 0 ? "\n  " : "") << code[i] / 16 << code[i] % 16;
  }
  return out.str();
}

}  // namespace

Generator::Generator(const loop::Function& function)
    : function_(function),
      avx512_(has_avx512(function.machine)),
      liveness_(function),
      a_(pool_capacity(function), code_capacity(function)),
      registers_(a_, function, liveness_) {}

Code Generator::run() {
  enter();
  for (position_ = 0; position_ < std::ssize(function_.nodes); ++position_) {
    registers_.begin(position_);
    const Liveness::Form form = liveness_.form(position_);
    if (form == Liveness::Form::Computed || form == Liveness::Form::Taken) emit(at(position_));
    registers_.finish();
  }
  a_.rewrite(frame_size_offset_, registers_.frame_bytes(), sizeof(int32_t));
  if (graph::is_logged("asm")) {
    graph::log("asm", hex_dump(function_.name, {a_.getCode(), a_.getSize()}));
  }
  Code code = a_.finish(overhead_);
  if (graph::is_logged("perf")) add_to_perf_map(code.entry(), a_.getSize(), function_.name);
  return code;
}

void Generator::emit(const Node& node) {
  if (role(node.op) == Role::Leaf || node.op == Opcode::Keep) return;
  if (role(node.op) == Role::Control) return emit_control(node);
  if (node.op == Opcode::Get) return registers_.get_variable();
  if (node.op == Opcode::Set) return registers_.set_variable();
  if (node.op == Opcode::Call) return emit_call(node);
  if (role(node.op) != Role::Pure) return emit_access(node);
  if (node.op >= Opcode::Broadcast) return emit_across_lanes(node);
  const bool changes_bank =
      !node.type.is_vector() && (node.op == Opcode::Convert || node.op == Opcode::Bitcast);
  if (changes_bank || liveness_.bank(position_) == Bank::General) return emit_general(node);
  emit_lanewise(node);
}

void Generator::enter() {
  for (const Register reg : kCalleeSaved) a_.push(Xbyak::Reg64(reg));
  a_.mov(a_.rax, a_.rsp);
  a_.sub(a_.rsp, INT32_MAX);  // The frame's size is known only at the end.
  frame_size_offset_ = a_.getSize() - sizeof(int32_t);
  a_.and_(a_.rsp, -64);
  saved_stack_pointer_ = registers_.reserve_slot(8);
  a_.mov(a_.ptr[a_.rsp + saved_stack_pointer_], a_.rax);
  for (Id id = 0; id < std::ssize(function_.nodes); ++id) {
    if (at(id).op == Opcode::Parameter) registers_.define_in(id, kArguments[at(id).imm]);
  }
}

void Generator::leave(Id result) {
  if (result != kNone) a_.mov(a_.rax, registers_.source(result));
  a_.mov(a_.rsp, a_.ptr[a_.rsp + saved_stack_pointer_]);
  for (const Register reg : kCalleeSaved | std::views::reverse) a_.pop(Xbyak::Reg64(reg));
  a_.vzeroupper();
  a_.ret();
}

void Generator::emit_call(const Node& node) {
  registers_.prepare_call();
  a_.vzeroupper();
  a_.mov(a_.rax, node.imm);
  a_.call(a_.rax);
  registers_.define_in(position_, Xbyak::Operand::RAX);
}

void Generator::jump_if(Condition condition, const Xbyak::Label& target) {
  switch (condition) {
    case Condition::Below: return a_.jb(target);
    case Condition::AboveOrEqual: return a_.jae(target);
    case Condition::Equal: return a_.je(target);
    case Condition::NotEqual: return a_.jne(target);
    case Condition::BelowOrEqual: return a_.jbe(target);
    case Condition::Above: return a_.ja(target);
    case Condition::Less: return a_.jl(target);
    case Condition::GreaterOrEqual: return a_.jge(target);
    case Condition::LessOrEqual: return a_.jle(target);
    case Condition::Greater: return a_.jg(target);
  }
}

void Generator::emit_control(const Node& node) {
  switch (node.op) {
    case Opcode::For:
    case Opcode::Loop: return open_loop(node);
    case Opcode::Break:
      jump_if(negated(test(node.in[0])), bodies_.back().after);
      bodies_.back().exit = registers_.snapshot();
      return;
    case Opcode::If: {
      Body& body = bodies_.emplace_back(position_);
      const Condition condition = test(node.in[0]);
      body.is_aside = node.imm != 0 && !a_.is_aside();
      jump_if(body.is_aside ? condition : negated(condition), body.top);
      body.meeting = registers_.snapshot();
      if (!body.is_aside) return;
      a_.change_section();
      return a_.L(body.top);
    }
    case Opcode::Else: {
      // The first path now sets the state that they meet in.
      Body& body = bodies_.back();
      body.opener = position_;
      registers_.restore(std::exchange(body.meeting, registers_.snapshot()));
      a_.jmp(body.after);
      return a_.L(body.top);
    }
    case Opcode::End: {
      Body& body = bodies_.back();
      const Opcode opener = at(body.opener).op;
      if (opener == Opcode::For || opener == Opcode::Loop) {
        close_loop(body);
      } else {
        registers_.conform(body.meeting);
        if (body.is_aside) {
          a_.jmp(body.after);
          a_.change_section();
        }
        a_.L(opener == Opcode::If && !body.is_aside ? body.top : body.after);
      }
      return bodies_.pop_back();
    }
    default: return leave(node.in[0]);
  }
}

// Leaves the registers as they are: the counter is in one, and the limit is read where it lies.
void Generator::compare_counter(Id loop) {
  const Xbyak::Reg counter = general(loop);
  if (const std::optional<int32_t> limit = immediate(at(loop).in[1]))
    return a_.cmp(counter, *limit);
  a_.cmp(counter, registers_.source(at(loop).in[1]));
}

void Generator::open_loop(const Node& node) {
  Body& body = bodies_.emplace_back(position_);
  const bool is_counted = node.op == Opcode::For;
  if (is_counted) registers_.define_as_copy(node.in[0]);
  registers_.finish();
  const Liveness::Demand demand = liveness_.demand(position_);
  registers_.prepare_loop(demand);
  body.meeting = registers_.snapshot();

  // The builder leaves out a loop whose constant bounds give it no trips.
  if (is_counted && !(at(node.in[0]).is_constant() && at(node.in[1]).is_constant())) {
    compare_counter(position_);
    a_.jge(body.after);
  }
  if (demand.is_innermost && !a_.is_aside()) {
    a_.align(32);
    body.traffic_before = registers_.traffic;
  }
  a_.L(body.top);
}

void Generator::close_loop(Body& body) {
  const Node& loop = at(body.opener);
  if (loop.op == Opcode::For) {
    a_.add(Xbyak::Reg64(registers_.modify(body.opener)), static_cast<uint32_t>(loop.imm));
    registers_.conform(body.meeting);
    compare_counter(body.opener);
    a_.jl(body.top);
  } else {
    registers_.conform(body.meeting);
    a_.jmp(body.top);
    registers_.restore(body.exit);
  }
  a_.L(body.after);
  if (const std::optional<Code::Overhead> before = body.traffic_before) {
    overhead_.moves += registers_.traffic.moves - before->moves;
    overhead_.spills += registers_.traffic.spills - before->spills;
    overhead_.reloads += registers_.traffic.reloads - before->reloads;
  }
}

Xbyak::Address Generator::repeated(uint8_t byte, int bytes) {
  std::array<uint8_t, 64> image;
  image.fill(byte);
  return a_.ptr[a_.pooled(image.data(), bytes)];
}

Code generate(const loop::Function& function) { return Generator(function).run(); }

}  // namespace dy2st::kernels::cpu::x86
