#include "kernels/cpu/x86/liveness.h"

#include <algorithm>
#include <utility>

namespace dy2st::kernels::cpu::x86 {
namespace {

using graph::DType;
using loop::Role;

bool is_loop(const Node& node) { return node.op == Opcode::For || node.op == Opcode::Loop; }
bool is_shift(Opcode op) { return op >= Opcode::ShiftLeft && op <= Opcode::ShiftSigned; }

bool has_value(const Node& node) {
  return role(node.op) < Role::Effect || node.op == Opcode::Call || node.op == Opcode::For;
}

}  // namespace

Liveness::Liveness(const loop::Function& function)
    : has_avx512_(has_avx512(function.machine)), nodes_(function.nodes), facts_(nodes_.size()) {
  find_bodies();
  defer();
  find_uses();
  resolve_gets();
  find_uses();  // Again, since variables have taken over the uses of their aliases.
  find_destinations();
  for (Id id = 0; id < std::ssize(nodes_); ++id) {
    facts_[id].next_death = std::exchange(facts_[end(id)].first_death, id);
  }
}

Bank Liveness::bank(Id id) const {
  const loop::Type type = nodes_[id].type;
  if (!type.is_vector()) return is_float(type.dtype) ? Bank::Vector : Bank::General;
  return type.dtype == DType::Bool && has_avx512_ ? Bank::Mask : Bank::Vector;
}

// Visits what the code at a position reads or writes, once or more.
template <typename Visit>
void Liveness::for_each_operand(Id position, const Visit& visit) const {
  if (form(position) == Form::Deferred || form(position) == Form::Alias) return;
  const Node& user = nodes_[position];
  const auto visit_operands = [&](const auto& self, const Node& node) -> void {
    for (const Id operand : node.in) {
      if (operand == kNone) continue;
      form(operand) == Form::Deferred ? self(self, nodes_[operand]) : void(visit(operand));
    }
  };
  visit_operands(visit_operands, user);
  if (const Id opener = facts_[position].partner;
      user.op == Opcode::End && nodes_[opener].op == Opcode::For) {
    visit(opener);
    visit(nodes_[opener].in[1]);
  }
}

std::span<const Id> Liveness::uses(Id id) const {
  return std::span(uses_).subspan(facts_[id].first_use, facts_[id].use_count);
}

void Liveness::find_bodies() {
  struct Open {
    Id opener, body, loop;
  };
  std::vector<Open> open = {{kNone, kNone, kNone}};
  for (Id id = 0; id < std::ssize(nodes_); ++id) {
    const Node& node = nodes_[id];
    if (role(node.op) == Role::Leaf && node.op != Opcode::Parameter &&
        node.op != Opcode::Variable) {
      facts_[id].form = Form::Known;
    }
    if (node.op == Opcode::Else) open.back().body = id;
    facts_[id].body = open.back().body;
    facts_[id].loop = open.back().loop;
    if (node.opens_body()) open.push_back({id, id, is_loop(node) ? id : open.back().loop});
    if (node.op == Opcode::End) {
      facts_[id].partner = open.back().opener;
      facts_[open.back().opener].partner = id;
      open.pop_back();
    }
  }
}

bool Liveness::can_defer(Id id, Id user) const {
  const Node &node = nodes_[id], &consumer = nodes_[user];
  const bool is_branch = consumer.op == Opcode::If || consumer.op == Opcode::Break;
  if (node.op == Opcode::Xor) return is_branch && nodes_[node.in[1]].op == Opcode::Constant;
  if (node.op == Opcode::Compare) {
    const DType compared = nodes_[node.in[0]].type.dtype;
    if (consumer.op == Opcode::Select && bank(user) == Bank::Vector) {
      // The mask has to be as wide as the floats that it selects.
      return !node.type.is_vector() && is_float(compared) &&
             item_size(compared) >= item_size(consumer.type.dtype);
    }
    // Flags can tell an ordered float relation by one condition, but not equality.
    const bool sets_flags =
        !is_float(compared) || static_cast<loop::Relation>(node.imm) >= loop::Relation::Lt;
    const bool reads_flags =
        is_branch || (consumer.op == Opcode::Select && bank(user) == Bank::General);
    return sets_flags && reads_flags;
  }
  const bool is_plain_load = node.op == Opcode::Load && node.in[2] == kNone && !node.narrow &&
                             node.type.is_vector() && node.type.dtype != DType::Bool;
  if (!is_plain_load && !(node.op == Opcode::LoadSplat && has_avx512_)) return false;
  return (consumer.op >= Opcode::Add && consumer.op <= Opcode::Xor) ||
         consumer.op == Opcode::Compare || consumer.op == Opcode::Select ||
         (is_plain_load && (consumer.op == Opcode::Convert || consumer.op == Opcode::Packed));
}

void Liveness::defer() {
  std::vector<int> readers(nodes_.size());
  for (const Node& node : nodes_) {
    for (const Id operand : node.in) {
      if (operand != kNone) ++readers[operand];
    }
  }
  Id last_store = kNone, last_control = kNone;
  for (Id user = 0; user < std::ssize(nodes_); ++user) {
    // An instruction has one memory operand, and the last place is where most can take it.
    const Node& node = nodes_[user];
    const auto try_to_defer = [&](Id id) {
      if (id == kNone || readers[id] != 1 || id < last_control) return false;
      if ((role(nodes_[id].op) == Role::Read && id < last_store) || !can_defer(id, user))
        return false;
      facts_[id].form = Form::Deferred;
      return true;
    };
    const auto deferred = std::find_if(node.in.rbegin(), node.in.rend(), try_to_defer);
    if (deferred != node.in.rend() && nodes_[*deferred].op == Opcode::Xor)
      try_to_defer(nodes_[*deferred].in[0]);
    if (role(node.op) == Role::Control) last_control = user;
    if (node.op == Opcode::Store || node.op == Opcode::Scatter || node.op == Opcode::Call) {
      last_store = user;
    }
  }
}

void Liveness::find_uses() {
  const Id count = static_cast<Id>(nodes_.size());
  for (Facts& facts : facts_) facts.use_count = 0;
  for (Id id = 0; id < count; ++id) for_each_operand(id, [&](Id v) { ++facts_[v].use_count; });
  int total = 0;
  for (Id id = 0; id < count; ++id) {
    facts_[id].first_use = total;
    total += std::exchange(facts_[id].use_count, 0);
  }
  uses_.resize(total);
  for (Id id = 0; id < count; ++id) {
    for_each_operand(id, [&](Id v) { uses_[facts_[v].first_use + facts_[v].use_count++] = id; });
  }
  for (Id id = 0; id < count; ++id) {
    const Id last = uses(id).empty() ? id : uses(id).back();
    facts_[id].end = last;
    for (Id loop = facts_[last].loop; loop > id; loop = facts_[loop].loop) {
      facts_[id].end = facts_[loop].partner;
    }
  }
}

void Liveness::resolve_gets() {
  // For each variable, the end of its latest alias.
  std::vector<Id> aliased_until(nodes_.size(), kNone), home(nodes_.size(), kNone);
  Id next_break = kNone;
  for (Id id = 0; id < std::ssize(nodes_); ++id) {
    Node& node = nodes_[id];
    for (Id& operand : node.in) {
      if (operand != kNone && home[operand] != kNone) operand = home[operand];
    }
    if (node.op != Opcode::Get) continue;
    while (next_break < id ||
           (next_break < std::ssize(nodes_) && nodes_[next_break].op != Opcode::Break)) {
      ++next_break;
    }
    const Id variable = node.in[0];
    const std::span<const Id> events = uses(variable);
    auto next = std::ranges::upper_bound(events, id);
    // The variable is dead until a Set that nothing can skip, so its register is free to reuse.
    if (next != events.end() && nodes_[*next].op == Opcode::Set && *next < next_break &&
        facts_[*next].body == facts_[id].body && aliased_until[variable] < id) {
      facts_[id].form = Form::Taken;
      facts_[*next].partner = id;
      continue;
    }
    while (next != events.end() && *next < end(id) && nodes_[*next].op != Opcode::Set) ++next;
    if (next == events.end() || *next >= end(id)) {
      facts_[id].form = Form::Alias;
      home[id] = variable;
      aliased_until[variable] = std::max(aliased_until[variable], end(id));
    }
  }
}

void Liveness::find_destinations() {
  for (Id id = static_cast<Id>(nodes_.size()) - 1; id >= 0; --id) {
    const Node& node = nodes_[id];
    const Id variable = node.op == Opcode::Set ? node.in[0] : destination(id);
    if (variable == kNone) continue;
    // These are the operands whose register the instruction turns into its result.
    const Id source = node.op == Opcode::Set   ? node.in[1]
                      : node.op == Opcode::Fma ? node.in[2]
                                               : node.in[0];
    if (source != kNone && end(source) == id && form(source) == Form::Computed &&
        bank(source) == bank(variable)) {
      facts_[source].destination = variable;
    }
  }
}

int Liveness::distance(Id id, Id position) const {
  const std::span<const Id> all = uses(id);
  const auto next = std::ranges::lower_bound(all, position);
  for (Id loop = facts_[position].loop; loop > id; loop = facts_[loop].loop) {
    const Id loop_end = facts_[loop].partner;
    if (next != all.end() && *next <= loop_end) break;
    const auto first = std::ranges::upper_bound(all, loop);
    if (first != next) return loop_end - position + *first - loop;
  }
  return (next == all.end() ? static_cast<Id>(nodes_.size()) : *next) - position;
}

Liveness::Demand Liveness::demand(Id loop) {
  constexpr float kTrips = 8, kRarity = 1e-3F;
  Demand demand;
  std::array<int, kBanks> live = {};
  std::vector<float> frequency = {1};
  std::vector<Id> outsiders;
  int rare_depth = 0;  // The depth of the outermost rare branch that the scan is in.
  const auto is_own = [&](Id id) { return id > loop && form(id) != Form::Known; };
  const auto takes_register = [&](Id id) {
    return is_own(id) && has_value(nodes_[id]) && form(id) != Form::Deferred &&
           form(id) != Form::Alias;
  };

  for (Id id = loop + 1; id <= facts_[loop].partner; ++id) {
    const Node& node = nodes_[id];
    for_each_operand(id, [&](Id operand) {
      if (operand >= loop) return;
      const Node& source = nodes_[operand];
      const bool is_immediate =
          source.op == Opcode::Stack ||
          (source.op == Opcode::Constant &&
           (bank(operand) == Bank::General || (is_shift(node.op) && operand == node.in[1])));
      if (is_immediate) return;
      if (facts_[operand].weight == 0) outsiders.push_back(operand);
      facts_[operand].weight += frequency.back();
    });
    for (Id dead = first_death(id); dead != kNone; dead = next_death(dead)) {
      live[static_cast<int>(bank(dead))] -= takes_register(dead);
    }
    // A variable lends its register from a Taken Get until its Set.
    live[static_cast<int>(bank(id))] += takes_register(id) - (form(id) == Form::Taken);
    if (node.op == Opcode::Set) {
      live[static_cast<int>(bank(id))] += facts_[id].partner != kNone;
      if (node.in[0] < loop) demand.variables.push_back(node.in[0]);
    }
    for (int b = 0; b < kBanks && rare_depth == 0; ++b)
      demand.own[b] = std::max(demand.own[b], live[b]);

    if (node.opens_body()) {
      const bool is_rare = node.op == Opcode::If && node.imm != 0;
      frequency.push_back(frequency.back() * (is_rare ? kRarity : is_loop(node) ? kTrips : 1));
      if (is_rare && rare_depth == 0) rare_depth = static_cast<int>(frequency.size());
      if (is_loop(node) && rare_depth == 0) demand.is_innermost = false;
    } else if (node.op == Opcode::End) {
      if (rare_depth == std::ssize(frequency)) rare_depth = 0;
      frequency.pop_back();
    }
  }

  std::ranges::sort(outsiders, {}, [&](Id id) { return std::pair(-facts_[id].weight, id); });
  std::vector<Id> written = std::exchange(demand.variables, {});
  std::ranges::sort(written);
  for (const Id id : outsiders) {
    if (std::exchange(facts_[id].weight, 0) < 0.5F) continue;
    (std::ranges::binary_search(written, id) ? demand.variables : demand.invariants).push_back(id);
  }
  return demand;
}

}  // namespace dy2st::kernels::cpu::x86
