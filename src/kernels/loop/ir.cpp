#include "kernels/loop/ir.h"

#include <bit>
#include <cmath>
#include <sstream>

namespace dy2st::kernels::loop {
namespace {

std::string_view name(Opcode op) {
  constexpr std::string_view kNames[] = {
#define DY_OPCODE(name, role) #name,
#include "kernels/loop/opcodes.def"
#undef DY_OPCODE
  };
  return kNames[static_cast<size_t>(op)];
}

void print_bits(std::ostream& out, DType dtype, int64_t bits) {
  if (!is_float(dtype)) {
    out << bits;
  } else if (const double number = bits_to_float(dtype, bits); !std::isnan(number)) {
    out << number;
  } else {
    out << "0x" << std::hex << bits << std::dec;  // Most likely a mask.
  }
}

void print_operand(std::ostream& out, const Function& function, Id id) {
  const Node& node = function.nodes[id];
  if (node.op == Opcode::Constant) {
    print_bits(out, node.type.dtype, node.imm);
  } else {
    out << '%' << id;
  }
}

void print_immediate(std::ostream& out, const Function& function, const Node& node) {
  constexpr std::string_view kRelations[] = {"eq", "ne", "lt", "le", "below"};
  constexpr std::string_view kRoundings[] = {"even", "down", "up", "toward_zero"};
  constexpr std::string_view kPackedOps[] = {"add",   "sub",       "min",           "max",
                                             "equal", "mul_pairs", "mul_high_pairs"};
  constexpr std::string_view kSigns[] = {"", " -product", " -addend", " -product -addend"};
  switch (node.op) {
    case Opcode::Literal:
    case Opcode::Shuffle:
      for (const int64_t bits : function.list(node)) {
        print_bits(out << ' ', node.op == Opcode::Literal ? node.type.dtype : DType::Int64, bits);
      }
      break;
    case Opcode::Table: out << " of " << function.list(node).size(); break;
    case Opcode::Compare: out << ' ' << kRelations[node.imm]; break;
    case Opcode::Round: out << ' ' << kRoundings[node.imm]; break;
    case Opcode::Packed: out << ' ' << kPackedOps[node.imm]; break;
    case Opcode::Fma: out << kSigns[node.imm]; break;
    case Opcode::For: out << " step " << node.imm; break;
    case Opcode::If: out << (node.imm != 0 ? " rarely" : ""); break;
    case Opcode::Parameter:
    case Opcode::Stack:
    case Opcode::Half: out << ' ' << node.imm; break;
    default: break;
  }
}

void print_node(std::ostream& out, const Function& function, Id id) {
  const Node& node = function.nodes[id];
  if (role(node.op) < Role::Effect || node.op == Opcode::Call || node.op == Opcode::For) {
    out << '%' << id << ": " << graph::name(node.type.dtype);
    if (node.type.is_vector()) out << 'x' << node.type.lanes;
    out << " = ";
  }
  out << name(node.op);
  size_t next = 0;
  if (node.op >= Opcode::Load && node.op <= Opcode::Prefetch) {
    if (node.narrow) out << ' ' << graph::name(*node.narrow);
    print_operand(out << " [", function, node.in[0]);
    if (node.in[1] != kNone) out << " + %" << node.in[1] << " * " << int{node.scale};
    if (node.imm != 0) out << " + " << node.imm;
    out << ']';
    if (node.in[2] != kNone) print_operand(out << " mask ", function, node.in[2]);
    next = 3;
  }
  for (; next < node.in.size() && node.in[next] != kNone; ++next) {
    print_operand(out << ' ', function, node.in[next]);
  }
  print_immediate(out, function, node);
}

}  // namespace

int64_t float_to_bits(DType dtype, double number) {
  return dtype == DType::Float32 ? std::bit_cast<int32_t>(static_cast<float>(number))
                                 : std::bit_cast<int64_t>(number);
}

double bits_to_float(DType dtype, int64_t bits) {
  return dtype == DType::Float32 ? std::bit_cast<float>(static_cast<int32_t>(bits))
                                 : std::bit_cast<double>(bits);
}

std::string print(const Function& function) {
  std::ostringstream out;
  out.precision(9);
  out << function.name << ":\n";
  size_t depth = 1;
  for (Id id = 0; id < std::ssize(function.nodes); ++id) {
    const Node& node = function.nodes[id];
    if (node.op == Opcode::Constant) continue;
    if (node.op == Opcode::End || node.op == Opcode::Else) --depth;
    print_node(out << std::string(2 * depth, ' '), function, id);
    out << '\n';
    if (node.opens_body() || node.op == Opcode::Else) ++depth;
  }
  return out.str();
}

}  // namespace dy2st::kernels::loop
