#include <utility>
#include <vector>

#include "kernels/loop/ir.h"

namespace dy2st::kernels::loop {
namespace {

std::vector<bool> find_live(const std::vector<Node>& nodes) {
  const Id count = static_cast<Id>(nodes.size());
  // A live node needs its operands, the node that opens its body, and its parts: the Sets of a
  // Variable, the Stores to a stack buffer, or the Break, Else and End of a body. Each node's parts
  // are a linked list.
  std::vector<Id> opener(count), first_part(count, kNone), next_part(count, kNone), open = {kNone};
  std::vector<bool> live(count);
  std::vector<Id> work;
  const auto mark = [&](Id id) {
    if (id == kNone || live[id]) return;
    live[id] = true;
    work.push_back(id);
  };

  for (Id id = 0; id < count; ++id) {
    const Node& node = nodes[id];
    opener[id] = open.back();
    if (node.opens_body()) {
      open.push_back(id);
    } else if (node.op == Opcode::Set ||
               (node.op == Opcode::Store && nodes[node.in[0]].op == Opcode::Stack)) {
      next_part[id] = std::exchange(first_part[node.in[0]], id);
    } else if (role(node.op) == Role::Effect || node.op == Opcode::Return) {
      mark(id);
    } else if (role(node.op) == Role::Control) {
      next_part[id] = std::exchange(first_part[open.back()], id);
      if (node.op == Opcode::End) open.pop_back();
    }
  }
  while (!work.empty()) {
    const Id id = work.back();
    work.pop_back();
    for (const Id operand : nodes[id].in) mark(operand);
    mark(opener[id]);
    for (Id part = first_part[id]; part != kNone; part = next_part[part]) mark(part);
  }
  return live;
}

}  // namespace

void remove_dead_code(Function& function) {
  const std::vector<bool> live = find_live(function.nodes);
  std::vector<Id> kept;
  for (Id id = 0; id < std::ssize(live); ++id) {
    if (live[id]) kept.push_back(id);
  }
  reorder(function, kept);
}

void reorder(Function& function, std::span<const Id> order) {
  std::vector<Id> position(function.nodes.size());
  std::vector<Node> nodes;
  nodes.reserve(order.size());
  for (const Id id : order) {
    position[id] = static_cast<Id>(nodes.size());
    for (Id& operand : nodes.emplace_back(function.nodes[id]).in) {
      if (operand != kNone) operand = position[operand];
    }
  }
  function.nodes = std::move(nodes);
}

}  // namespace dy2st::kernels::loop
