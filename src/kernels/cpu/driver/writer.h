// The state of a driver's code while it is written: its frame, registers and sizes.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "kernels/cpu/driver/driver.h"
#include "kernels/flow/script.h"
#include "kernels/loop/builder.h"

namespace dy2st::kernels::cpu {

class Writer {
 public:
  using NodeId = graph::NodeId;
  using Size = graph::Size;
  using Value = loop::Value;

  Writer(Driver& driver, const flow::Script& script, const loop::Machine& machine);

  loop::Builder& builder() { return b_; }
  Driver& driver() const { return driver_; }
  const flow::Script& script() const { return script_; }
  const flow::Outline& outline() const { return script_.outline; }

  // Memory in the frame, for the whole run.
  size_t reserve(size_t bytes, size_t alignment = sizeof(int64_t));
  Value in_frame(size_t offset) { return b_.parameter(0) + offset; }
  size_t store_words(std::span<const Value> words);
  Value buffer(int64_t position);  // Among Run::buffers.

  // Calls one of Session's functions. If it fails, so does the run.
  void call(const void* function, Value first, Value second, Value third = {});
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

 private:
  struct Register {
    Value value;
    std::optional<loop::Variable> kept;
    int depth = 0;  // Of the logic that has been put off.
  };
  using Known = std::map<int64_t, Value>;  // By the bits of a size.

  Value evaluate(Size size, graph::DType dtype);
  Value evaluate(Size size, graph::DType dtype, Known& known);

  Driver& driver_;
  const flow::Script& script_;
  loop::Builder b_;
  std::vector<Register> registers_;                                // By node.
  std::vector<std::vector<std::pair<NodeId, Value>>> defined_{1};  // By open scope, as they were.
  loop::Variable cycles_left_;
  int64_t unpaid_cycles_ = 0;
};

}  // namespace dy2st::kernels::cpu
