// The loop IR: one function of scalar and vector instructions, in structured control flow.
// builder.h makes it, and each back end prints it.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace dy2st::kernels::loop {

using graph::DType;

// A scalar has one lane. Pointers are Int64 scalars. A Bool takes one byte in memory.
struct Type {
  constexpr Type(DType dtype = DType::Int64, int lanes = 1)
      : dtype(dtype), lanes(static_cast<uint16_t>(lanes)) {}
  bool operator==(const Type&) const = default;

  constexpr bool is_vector() const { return lanes > 1; }
  constexpr int bytes() const { return static_cast<int>(item_size(dtype)) * lanes; }
  constexpr Type with(DType other) const { return {other, lanes}; }

  DType dtype;
  uint16_t lanes;
};

// What the builder knows of a back end. It expands what the machine lacks into what it has.
struct Machine {
  int vector_bytes = 0;  // Of one register; 0 if there are only scalars.
  int vector_registers = 0;
  bool exponent_ops = false;  // Scale and Exponent.
  bool int64_ops = false;     // Mul, Lesser, Greater, ShiftSigned, Convert on Int64 vectors.

  // How many fill one register. A Bool vector is as long as a Float32 one.
  constexpr int lanes(DType dtype) const {
    return vector_bytes == 0 ? 1 : vector_bytes / (item_size(dtype) == 8 ? 8 : 4);
  }
};

enum class Role : uint8_t { Leaf, Pure, Read, Effect, Control };
enum class Relation : uint8_t { Eq, Ne, Lt, Le };  // Only Ne holds for a NaN.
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

using Id = int32_t;  // A node's position.
constexpr Id kNone = -1;

struct Node {
  bool operator==(const Node&) const = default;

  Opcode op;
  Type type;
  std::array<Id, 4> in = {kNone, kNone, kNone, kNone};
  int64_t imm = 0;
  uint8_t scale = 1;  // Of an address's index: 1, 2, 4 or 8.
};

struct Function {
  std::span<const int64_t> list(const Node& node) const { return lists[node.imm]; }

  std::string name;
  Machine machine;
  std::vector<Node> nodes;  // In program order, none of them dead.
  std::vector<std::vector<int64_t>> lists;
  int64_t stack_bytes = 0;
};

// One node on each line, indented by nesting, with no addresses.
std::string print(const Function& function);

}  // namespace dy2st::kernels::loop
