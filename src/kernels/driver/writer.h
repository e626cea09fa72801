// The state of a driver's code while it is written: its registers and sizes. A back end adds where
// things lie in memory, and how the code asks for what it does not do itself.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "kernels/flow/script.h"
#include "kernels/loop/builder.h"

namespace dy2st::kernels::driver {

constexpr int64_t kFailed = -1;  // What the code returns then.

// Those of a cell, as flow::Place describes it. No memory is reused until the run ends, so `Bytes`
// may be read at `Data` even where the value is unspecified. A cell of one constant size leaves
// `Capacity` and `Bytes` as they start. `Saved` is an input of which an undo log has all.
enum class Field : uint8_t { Data, Own, Capacity, Bytes, Saved };

class Writer {
 public:
  using NodeId = graph::NodeId;
  using Size = graph::Size;
  using Value = loop::Value;

  loop::Builder& builder() { return b_; }
  const flow::Script& script() const { return script_; }
  const flow::Outline& outline() const { return script_.outline; }

  virtual Value buffer(int64_t position) = 0;  // Among Run::buffers.
  virtual Value spare_word() = 0;              // Memory for one scalar, for the whole run.
  virtual void store(const loop::Address& address, Value value) = 0;  // For all later work to see.

  virtual Value first_memory(int cell) = 0;  // Of one that has a constant size.
  virtual Value get(int cell, Field field) = 0;
  virtual void set(int cell, Field field, Value value) = 0;
  // Makes the cell's value lie in its own memory, with room for `bytes`, of which `kept` are kept.
  virtual void claim(int cell, Value kept, Value bytes) = 0;
  // The same before these changes to a borrowed value, unless it is an input that can be restored.
  virtual void claim_to_change(int cell, Value bytes, size_t item_bytes,
                               std::span<const graph::Layout> changes) = 0;

  // As Host has them. The operands are pointers.
  virtual void call(NodeId call, std::span<const Value> operands) = 0;
  virtual Value result(NodeId result) = 0;

  void fail_if(Value condition);

  // Estimated cycles are counted, so that a Poll knows when to look at the clock.
  void spend(int64_t cycles) { unpaid_cycles_ += cycles; }
  void spend(Value cycles);
  int64_t take_unpaid() { return std::exchange(unpaid_cycles_, 0); }
  void pay();

  // Gives `then` the host's answer, if it is time to ask. A yes is given every time after that.
  void poll(const std::function<void(Value)>& then);

  // Scalars. One that is read after its scope is declared before that.
  bool has(NodeId id) const;
  bool is_defined(NodeId id) const { return bool(registers_[index(id)].value); }  // In this scope.
  Value scalar(NodeId id);
  Value apply(NodeId id);  // Of an elementwise op.
  void define(NodeId id, Value value);
  std::optional<loop::Variable>& declared(NodeId id) { return registers_[index(id)].kept; }
  void open_scope() { defined_.emplace_back(); }
  void close_scope();

  // Leaves a condition to be written where it is used, since a comparison that comes just before
  // its branch needs no register. Returns false if the node does not suit that.
  bool put_off(NodeId id);
  bool is_put_off(NodeId id) const { return registers_[index(id)].depth > 0; }

  Value size(Size size) { return evaluate(size, graph::DType::Int64); }
  Value allocation(Size bytes);  // As size(), but kTooManyBytes if it overflows.

 protected:
  Writer(const flow::Script& script, const loop::Machine& machine, int64_t cycles_to_first_poll);
  ~Writer() = default;

  virtual Value entry_size(Size size) = 0;
  virtual Value next_poll() = 0;  // The cycles until then, or -1 if the host wants a pause.

  loop::Builder b_;

 private:
  struct Register {
    Value value;
    std::optional<loop::Variable> kept;
    int depth = 0;  // Of the logic that has been put off.
  };
  using Known = std::map<int64_t, Value>;  // By the bits of a size.

  Value evaluate(Size size, graph::DType dtype);
  Value evaluate(Size size, graph::DType dtype, Known& known);

  const flow::Script& script_;
  std::vector<Register> registers_;                                // By node.
  std::vector<std::vector<std::pair<NodeId, Value>>> defined_{1};  // By open scope, as they were.
  loop::Variable cycles_left_;
  int64_t unpaid_cycles_ = 0;
};

}  // namespace dy2st::kernels::driver
