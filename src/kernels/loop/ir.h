// The loop IR: one function of scalar and vector instructions, in structured control flow.
// builder.h makes it, and each back end prints it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace dy2st::kernels::loop {

using graph::DType;

// A scalar has one lane. Pointers are Int64 scalars. A Bool takes one byte in memory. No node has
// a narrow dtype: a Value of one names a node of the widened dtype.
struct Type {
  constexpr Type(DType dtype = DType::Int64, int lanes = 1)
      : dtype(dtype), lanes(static_cast<uint16_t>(lanes)) {}
  bool operator==(const Type&) const = default;

  constexpr bool is_vector() const { return lanes > 1; }
  constexpr int bytes() const { return static_cast<int>(item_size(widened(dtype))) * lanes; }
  constexpr Type with(DType other) const { return {other, lanes}; }
  constexpr Type held() const { return with(widened(dtype)); }

  DType dtype;
  uint16_t lanes;
};

// What the builder knows of a back end. It expands what the machine lacks into what it has.
struct Machine {
  int vector_bytes = 0;  // Of one register; 0 if there are only scalars.
  int vector_registers = 0;
  bool has_scale = false;
  bool has_int64_ops = false;  // Mul, Lesser, Greater, ShiftSigned, Convert on Int64 vectors.
  bool has_scatter = false;
  bool has_masked_bytes = false;  // A mask on the Load or Store of 1- or 2-byte elements.

  // Whoever runs the code reads the float flags. So it pays a little to raise none for NaN operands
  // of Lesser and Greater, or for lanes past the end of a tensor.
  bool is_watched = false;

  // How many fill one register. A Bool vector is as long as a Float32 one.
  constexpr int lanes(DType dtype) const {
    return vector_bytes == 0 ? 1 : vector_bytes / (item_size(widened(dtype)) == 8 ? 8 : 4);
  }
};

enum class Role : uint8_t { Leaf, Pure, Read, Effect, Control };
// Only Ne holds for a NaN. Below is Lt of integer scalars that are taken as unsigned.
enum class Relation : uint8_t { Eq, Ne, Lt, Le, Below };
// Of unsigned bytes, but for the products, of 16 bits. Equal gives all ones or zero.
enum class PackedOp : uint8_t { Add, Sub, Min, Max, Equal, MulPairs, MulHighPairs };
enum class Rounding : uint8_t { Even, Down, Up, TowardZero };

enum class Opcode : uint8_t {
#define DY_OPCODE(name, role) name,
#include "kernels/loop/opcodes.def"
#undef DY_OPCODE
};

constexpr Role role(Opcode op) {
  constexpr Role kRoles[] = {
#define DY_OPCODE(name, role) role,
#include "kernels/loop/opcodes.def"
#undef DY_OPCODE
  };
  return kRoles[static_cast<size_t>(op)];
}

constexpr bool commutes(Opcode op) {
  return op == Opcode::Add || op == Opcode::Mul || op == Opcode::MulLow || op == Opcode::And ||
         op == Opcode::Or || op == Opcode::Xor;
}

using Id = int32_t;  // A node's position.
constexpr Id kNone = -1;

struct Node {
  bool operator==(const Node&) const = default;
  bool is_constant() const { return op == Opcode::Constant || op == Opcode::Literal; }
  bool opens_body() const { return op == Opcode::For || op == Opcode::Loop || op == Opcode::If; }

  Opcode op;
  Type type;
  std::array<Id, 4> in = {kNone, kNone, kNone, kNone};
  int64_t imm = 0;
  uint8_t scale = 1;                           // Of an address's index: 1, 2, 4 or 8.
  std::optional<DType> narrow = std::nullopt;  // In memory: Float16, or an integer of 1 or 2 bytes.
};

struct Function {
  std::span<const int64_t> list(const Node& node) const { return lists[node.imm]; }

  // Of a Constant or a Literal. An Int32 or a Float32 is sign-extended, and true is 1.
  int64_t lane_bits(const Node& node, int lane) const {
    return node.op == Opcode::Constant ? node.imm : list(node)[lane];
  }

  std::string name;
  Machine machine;
  std::vector<Node> nodes;  // In program order, none of them dead.
  std::vector<std::vector<int64_t>> lists;
  int64_t stack_bytes = 0;
};

// Between a float and its bits as lane_bits() has them. Narrowing rounds to nearest.
int64_t float_to_bits(DType dtype, double number);
double bits_to_float(DType dtype, int64_t bits);

// The integer dtype of the same size in a register.
constexpr DType bits_dtype(DType t) {
  return item_size(widened(t)) == 8 ? DType::Int64 : DType::Int32;
}

// Keeps only these nodes, in this order, in which each comes after its operands.
void reorder(Function& function, std::span<const Id> order);

// Drops the nodes, and whole loops and branches, that no effect and no result depends on.
void remove_dead_code(Function& function);

// One node on each line, indented by nesting, with no addresses.
std::string print(const Function& function);

}  // namespace dy2st::kernels::loop
