// The inside of a Builder: every node passes through here on its way into the function.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "kernels/loop/builder.h"
#include "kernels/loop/ir.h"

namespace dy2st::kernels::loop {

// Throws graph::InternalError unless the condition holds.
void require(bool condition, const char* message);

class Emitter {
 public:
  Emitter(Builder& builder, const Machine& machine, std::string name);

  Builder& builder() const { return builder_; }
  const Machine& machine() const { return function_.machine; }
  const Function& function() const { return function_; }
  Node node(Id id) const { return function_.nodes[id]; }  // A copy, since emitting moves them.
  Value value(Id id) { return {this, id}; }

  // Folds a pure node, splits it into registers, expands it if the machine lacks it,
  // and shares or hoists what is left.
  Value pure(Node node);

  // The last of those steps alone, for a leaf or a node that is already legal.
  Value share(const Node& node);

  // Appends a node that reads or has an effect, where it stands.
  Value append(const Node& node);

  Value constant(Type type, int64_t bits);
  Value literal(Type type, std::vector<int64_t> bits);
  int64_t intern(std::vector<int64_t> list);
  Value reserve_stack(int64_t bytes);

  // One of three stack buffers that hold nothing for long, and so are shared.
  Value scratch(int which, int64_t bytes);

  // Between two pieces of control flow, a variable is read at most once and written only last.
  Value get(Id variable);
  void set(Id variable, Id value);

  Value open(const Node& control);   // For, Loop or If.
  void divide(const Node& control);  // Break or Else.
  void close();
  Function finish(Id result);

  bool fits(Type type) const { return type.lanes <= machine().lanes(type.dtype); }
  int depth(Id id) const { return notes_[id].depth; }
  int loop_depth() const;  // Of the innermost open loop's body, or 0.
  bool is_shared(Id id) const { return notes_[id].shared; }
  bool follows_every_effect(Id id) const { return id > last_effect_; }

 private:
  struct Body {
    int serial;
    bool is_loop;
    std::vector<Id> order;
  };
  struct Note {
    int depth, serial;  // Of the body that holds the node.
    bool shared = false;
    // Of a Variable: what it holds since the last piece of control flow, if that is known.
    bool unwritten = false;
    Id content = kNone;
  };

  Id place(const Node& node, int depth);
  bool is_visible(Id id) const;
  int operand_depth(const Node& node) const;
  Id& slot(const Node& node);
  Value split(const Node& node);
  void write_variables();

  Builder& builder_;
  Function function_;  // Until finish(), its nodes are in the order that they were made.
  std::vector<Note> notes_;
  std::vector<Body> bodies_;  // The open ones, outermost first.
  int serials_ = 0;
  std::vector<Id> table_;  // Open addressing over the shared nodes.
  size_t table_load_ = 0;
  std::map<std::vector<int64_t>, int64_t> list_ids_;
  std::vector<Id> known_variables_;
  Id last_effect_ = kNone;
  std::array<std::pair<Value, int64_t>, 3> scratch_;  // Each with its size.
};

inline Node node_of(Value value) { return value.emitter().node(value.id()); }

// Emitter::pure, for a node with at least one operand.
Value emit(Opcode op, Type type, std::initializer_list<Value> operands, int64_t imm = 0);

// The bits with only the sign set, as Function::lane_bits has them.
constexpr int64_t sign_bit(DType dtype) { return item_size(dtype) == 8 ? INT64_MIN : INT32_MIN; }

// A value of this type from a number, a scalar or a value that already has it.
Value coerce(Emitter& emitter, const Operand& operand, Type type);

// A simpler value that is exactly the node's, or none. May put the operands in a standard order.
Value fold(Emitter& emitter, Node& node);

// The node's value from other instructions, or none if the machine has this one.
Value expand(Emitter& emitter, const Node& node);

// Applies `body` to `lanes` lanes at a time of a, and of b if there is one, in a loop over the
// stack. The code is short whatever the width, which suits a rare path.
Value map_in_parts(DType result, int lanes, Value a, Value b,
                   const std::function<Value(Value, Value)>& body);

// Integer division as graph::Op::Div defines it.
Value divide_integers(Value a, Value b);

}  // namespace dy2st::kernels::loop
