#include "kernels/loop/emitter.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "graph/log.h"
#include "kernels/loop/lanes.h"

namespace dy2st::kernels::loop {
namespace {

constexpr int kStackAlignment = 64;

size_t hash(const Node& node) {
  uint64_t h = static_cast<uint64_t>(node.op) << 24 | static_cast<uint64_t>(node.type.dtype) << 16 |
               node.type.lanes;
  const auto mix = [&](uint64_t word) { h = std::rotl((h ^ word) * 0x9E3779B97F4A7C15, 32); };
  for (const Id operand : node.in) mix(static_cast<uint32_t>(operand));
  mix(std::rotl(static_cast<uint64_t>(node.imm), 32));
  mix(node.imm);
  return h;
}

bool is_lanewise(Opcode op) { return op >= Opcode::Add && op <= Opcode::Bitcast; }

}  // namespace

void require(bool condition, const char* message) {
  if (!condition) throw graph::InternalError(std::string("loop IR: ") + message);
}

Value emit(Opcode op, Type type, std::initializer_list<Value> operands, int64_t imm) {
  Node node{.op = op, .type = type.held(), .imm = imm};
  std::ranges::transform(operands, node.in.begin(), &Value::id);
  return operands.begin()->emitter().pure(node).named(type.dtype);
}

Emitter::Emitter(Builder& builder, const Machine& machine, std::string name)
    : builder_(builder),
      function_{.name = std::move(name), .machine = machine},
      bodies_{{0, false}},
      table_(256, kNone) {
  function_.nodes.reserve(128);
  notes_.reserve(128);
}

Value Emitter::pure(Node node) {
  if (const Value simpler = fold(*this, node)) return simpler;
  if (is_lanewise(node.op) && node.type.is_vector()) {
    bool too_wide = !fits(node.type), all_in_halves = node.type.dtype == DType::Bool;
    for (const Id operand : node.in) {
      if (operand == kNone) continue;
      const Node source = this->node(operand);
      too_wide |= !fits(source.type);
      all_in_halves &=
          source.type.dtype == DType::Bool && (source.op == Opcode::Concat || source.is_constant());
    }
    // Masks that came from wide values are likely to select among them, so they stay in halves.
    if (too_wide || all_in_halves) return split(node);
  }
  if (const Value expanded = expand(*this, node)) return expanded;
  return share(node);
}

// The Concat of a wide value is only a pair of names: its users are split too, and then it is dead.
Value Emitter::split(const Node& node) {
  Value halves[2];
  for (int which = 0; which < 2; ++which) {
    Node part = node;
    part.type.lanes /= 2;
    for (Id& operand : part.in) {
      if (operand != kNone) operand = half(value(operand), which).id();
    }
    halves[which] = pure(part);
  }
  return concat(halves[0], halves[1]);
}

Value Emitter::share(const Node& node) {
  const int lowest = operand_depth(node);
  if (const Id twin = slot(node); twin != kNone && is_visible(twin)) return value(twin);

  int depth = role(node.op) == Role::Leaf ? 0 : static_cast<int>(bodies_.size()) - 1;
  while (depth > lowest && bodies_[depth].is_loop) --depth;
  const Id id = place(node, depth);
  notes_[id].shared = true;
  slot(node) = id;
  if (2 * ++table_load_ > table_.size()) {
    for (const Id old : std::exchange(table_, std::vector<Id>(4 * table_.size(), kNone))) {
      if (old != kNone) slot(function_.nodes[old]) = old;
    }
  }
  return value(id);
}

Id& Emitter::slot(const Node& node) {
  for (size_t at = hash(node);; ++at) {
    Id& entry = table_[at & (table_.size() - 1)];
    if (entry == kNone || function_.nodes[entry] == node) return entry;
  }
}

Value Emitter::append(const Node& node) {
  operand_depth(node);
  const Id id = place(node, static_cast<int>(bodies_.size()) - 1);
  if (role(node.op) >= Role::Effect) last_effect_ = id;
  return value(id);
}

Id Emitter::place(const Node& node, int depth) {
  const int lanes = node.type.lanes;
  require(lanes == 1 || (std::has_single_bit(node.type.lanes) && machine().vector_bytes > 0 &&
                         lanes >= machine().lanes(DType::Float64)),
          "the machine has no vector of this many lanes");
  const Id id = static_cast<Id>(notes_.size());
  function_.nodes.push_back(node);
  notes_.push_back({depth, bodies_[depth].serial});
  bodies_[depth].order.push_back(id);
  return id;
}

bool Emitter::is_visible(Id id) const {
  const Note& note = notes_[id];
  return note.depth < std::ssize(bodies_) && bodies_[note.depth].serial == note.serial;
}

int Emitter::operand_depth(const Node& node) const {
  int deepest = 0;
  for (const Id operand : node.in) {
    if (operand == kNone) continue;
    require(is_visible(operand), "a value is used after the body that made it");
    deepest = std::max(deepest, depth(operand));
  }
  return deepest;
}

int Emitter::loop_depth() const {
  int depth = static_cast<int>(bodies_.size()) - 1;
  while (depth > 0 && !bodies_[depth].is_loop) --depth;
  return depth;
}

Value Emitter::constant(Type type, int64_t bits) {
  if (type.dtype == DType::Bool) bits &= 1;
  if (item_size(widened(type.dtype)) == 4) bits = static_cast<int32_t>(bits);
  return share({.op = Opcode::Constant, .type = type.held(), .imm = bits}).named(type.dtype);
}

Value Emitter::literal(Type type, std::vector<int64_t> bits) {
  if (std::ranges::count(bits, bits[0]) == type.lanes) return constant(type, bits[0]);
  return share({.op = Opcode::Literal, .type = type.held(), .imm = intern(std::move(bits))})
      .named(type.dtype);
}

int64_t Emitter::intern(std::vector<int64_t> list) {
  const auto [entry, is_new] = list_ids_.try_emplace(list, std::ssize(function_.lists));
  if (is_new) function_.lists.push_back(std::move(list));
  return entry->second;
}

Value Emitter::reserve_stack(int64_t bytes) {
  const int64_t offset = function_.stack_bytes;
  function_.stack_bytes += (bytes + kStackAlignment - 1) / kStackAlignment * kStackAlignment;
  return share({.op = Opcode::Stack, .imm = offset});
}

Value Emitter::scratch(int which, int64_t bytes) {
  if (scratch_[which].second < bytes) scratch_[which] = {reserve_stack(bytes), bytes};
  return scratch_[which].first;
}

Value Emitter::get(Id variable) {
  if (notes_[variable].content == kNone) {
    const Id content =
        append({Opcode::Get, node(variable).type, {variable, kNone, kNone, kNone}}).id();
    notes_[variable].content = content;
    known_variables_.push_back(variable);
  }
  return value(notes_[variable].content);
}

void Emitter::set(Id variable, Id value) {
  Note& note = notes_[variable];
  if (note.content == value) return;
  if (note.content == kNone) known_variables_.push_back(variable);
  note.content = value;
  note.unwritten = true;
}

void Emitter::write_variables() {
  for (const Id variable : known_variables_) {
    const Id content = std::exchange(notes_[variable].content, kNone);
    if (std::exchange(notes_[variable].unwritten, false)) {
      append({Opcode::Set, node(variable).type, {variable, content, kNone, kNone}});
    }
  }
  known_variables_.clear();
}

Value Emitter::open(const Node& control) {
  write_variables();
  operand_depth(control);
  bodies_.push_back({++serials_, control.op != Opcode::If});
  return append(control);
}

void Emitter::divide(const Node& control) {
  write_variables();
  append(control);
  if (control.op == Opcode::Else) bodies_.back().serial = ++serials_;
}

void Emitter::close() {
  divide({Opcode::End});
  const std::vector<Id> body = std::move(bodies_.back().order);
  bodies_.pop_back();
  bodies_.back().order.insert(bodies_.back().order.end(), body.begin(), body.end());
}

Function Emitter::finish(Id result) {
  require(bodies_.size() == 1, "finish() is called inside a body");
  append({Opcode::Return, {}, {result, kNone, kNone, kNone}});
  reorder(function_, bodies_[0].order);
  remove_dead_code(function_);
  if (graph::is_logged("loops")) graph::log("loops", print(function_));
  return std::move(function_);
}

}  // namespace dy2st::kernels::loop
