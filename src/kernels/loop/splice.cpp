#include "kernels/loop/splice.h"

#include "kernels/loop/emitter.h"

namespace dy2st::kernels::loop {
namespace {

// A base that is some pointer plus a constant needs no register of its own.
void fold_displacement(Emitter& emitter, Node& access) {
  const Node base = emitter.node(access.in[0]);
  if (base.op != Opcode::Add) return;
  const std::optional<int64_t> bytes = emitter.value(base.in[1]).as_int();
  if (!bytes || access.imm + *bytes != static_cast<int32_t>(access.imm + *bytes)) return;
  access.in[0] = base.in[0];
  access.imm += *bytes;
}

Value replay(Emitter& emitter, const Node& node) {
  switch (node.op) {
    case Opcode::For:
    case Opcode::Loop:
    case Opcode::If: return emitter.open(node);
    case Opcode::Break:
    case Opcode::Else: emitter.divide(node); return {};
    case Opcode::End: emitter.close(); return {};
    case Opcode::Variable: return emitter.append(node);
    default: return role(node.op) <= Role::Pure ? emitter.share(node) : emitter.append(node);
  }
}

}  // namespace

void splice(Builder& builder, const Function& function, std::span<const Argument> arguments) {
  Emitter& emitter = builder.int64(0).emitter();
  const int64_t stack =
      function.stack_bytes > 0 ? node_of(emitter.scratch(0, function.stack_bytes)).imm : 0;
  std::vector<Id> copies;
  copies.reserve(function.nodes.size());
  for (Node node : std::span(function.nodes).first(function.nodes.size() - 1)) {
    if (node.op == Opcode::Parameter) {
      copies.push_back(arguments[node.imm].value.id());
      continue;
    }
    if ((node.op == Opcode::Load || node.op == Opcode::LoadSplat) && copies[node.in[0]] == kNone) {
      require(node.in[1] == kNone && node.type.dtype == DType::Int64, "a word is read amiss");
      const Argument& table = arguments[function.nodes[node.in[0]].imm];
      const Value word = table.words.at(node.imm / sizeof(int64_t));
      copies.push_back(
          (node.op == Opcode::Load
               ? word
               : emitter.share({Opcode::Broadcast, node.type, {word.id(), kNone, kNone, kNone}}))
              .id());
      continue;
    }
    for (Id& operand : node.in) {
      if (operand == kNone) continue;
      operand = copies[operand];
      require(operand != kNone, "an argument has no value");
    }
    if (node.op == Opcode::Literal || node.op == Opcode::Table || node.op == Opcode::Shuffle) {
      node.imm = emitter.intern(function.lists[node.imm]);
    }
    if (node.op == Opcode::Stack) node.imm += stack;
    if (node.op >= Opcode::Load && node.op <= Opcode::Prefetch) fold_displacement(emitter, node);
    copies.push_back(replay(emitter, node).id());
  }
}

}  // namespace dy2st::kernels::loop
