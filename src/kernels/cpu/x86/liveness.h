// What the register allocator needs to know ahead of its one pass over a function.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/loop/ir.h"

namespace dy2st::kernels::cpu::x86 {

using loop::Id;
using loop::kNone;
using loop::Node;
using loop::Opcode;

enum class Bank : uint8_t { General, Vector, Mask };
constexpr int kBanks = 3;

constexpr bool has_avx512(const loop::Machine& machine) { return machine.vector_bytes == 64; }

class Liveness {
 public:
  // How a node's value comes to be.
  enum class Form : uint8_t {
    Computed,
    Known,     // A constant or an address, made again wherever it is needed.
    Deferred,  // A load, a comparison or a negation that its only user performs.
    Alias,     // A Get whose users read the variable itself.
    Taken,     // A Get that takes the variable's register, until the Set that follows.
  };

  // What a loop asks of the registers.
  struct Demand {
    std::vector<Id> variables;         // From outside, and set inside. The most used come first.
    std::vector<Id> invariants;        // Likewise, of the values that it only reads.
    std::array<int, kBanks> own = {};  // The most values of its own that are live at once.
    bool is_innermost = true;
  };

  explicit Liveness(const loop::Function& function);

  const Node& node(Id id) const { return nodes_[id]; }  // Its operands skip aliases.
  Form form(Id id) const { return facts_[id].form; }
  Bank bank(Id id) const;

  // The position after which the value is dead. One that a loop reads lives to the loop's End.
  Id end(Id id) const { return facts_[id].end; }

  // The variable that the value is on its way to, or kNone.
  Id destination(Id id) const { return facts_[id].destination; }

  // The values that end at a position, as a linked list.
  Id first_death(Id position) const { return facts_[position].first_death; }
  Id next_death(Id id) const { return facts_[id].next_death; }

  // How many nodes run before the value is next read, following the loops around `position`.
  int distance(Id id, Id position) const;

  Demand demand(Id loop);

 private:
  struct Facts {
    Form form = Form::Computed;
    Id body = kNone;     // The For, Loop, If or Else whose body the node is in.
    Id loop = kNone;     // The innermost For or Loop among those.
    Id partner = kNone;  // A body's opener and its End name each other; a Set, its Taken Get.
    Id end = kNone, destination = kNone, first_death = kNone, next_death = kNone;
    int first_use = 0, use_count = 0;  // In uses_.
    float weight = 0;                  // Scratch for demand().
  };

  template <typename Visit>
  void for_each_operand(Id position, const Visit& visit) const;
  std::span<const Id> uses(Id id) const;
  bool can_defer(Id id, Id user) const;

  void find_bodies();
  void defer();
  void find_uses();
  void resolve_gets();
  void find_destinations();

  bool has_avx512_;
  std::vector<Node> nodes_;
  std::vector<Facts> facts_;
  std::vector<Id> uses_;
};

}  // namespace dy2st::kernels::cpu::x86
