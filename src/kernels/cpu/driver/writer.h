// The state of a driver's code while it is written: its frame, registers, sizes and cells.
#pragma once

#include <map>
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

  // Calls one of Session's functions. If it fails, so does the run.
  void call(const void* function, Value first, Value second, Value third = {});
  void fail_if(Value condition);

  // Estimated cycles are counted, so that a Poll knows when to look at the clock.
  void spend(int64_t cycles) { unpaid_cycles_ += cycles; }
  void spend(Value cycles);
  void pay();  // Before each edge of a scope.
  Value poll();

  // Scalars. One that is read after its scope is declared before that.
  Value scalar(NodeId id);
  void define(NodeId id, Value value);
  void declare(NodeId id);
  void open_scope() { defined_.emplace_back(); }
  void close_scope();

  Value size(Size size) { return evaluate(size, graph::DType::Int64); }
  Value allocation(Size bytes);  // As size(), but kTooManyBytes if it overflows.

  // Where the value can be read. A scalar is put in the frame for the purpose.
  Value pointer(NodeId id);

  void point_to(NodeId id, Value data, Value bytes, bool copies);  // Sets its cell.

  // Gives a value its own memory, and returns where. For an Append, `kept` bytes stay as they are.
  Value make_room(NodeId id, std::optional<Size> kept = {});
  Value make_changeable(NodeId id, std::span<const graph::Layout> changes);
  Value first_element(NodeId id);
  void transfer(const flow::Transfer& transfer);  // To a cell.

 private:
  struct Register {
    Value value;
    std::optional<loop::Variable> kept;
  };
  using Known = std::map<int64_t, Value>;  // By the bits of a size.

  Value evaluate(Size size, graph::DType dtype);
  Value evaluate(Size size, graph::DType dtype, Known& known);

  const flow::Place& place(NodeId id) const { return script_.places[index(id)]; }
  bool is_fixed(NodeId id) const { return script_.cells[place(id).index].has_value(); }
  Value cell(NodeId id) { return in_frame(place(id).index * sizeof(Cell)); }
  Value get(NodeId id, size_t field) { return b_.load(graph::DType::Int64, {cell(id) + field}); }
  void set(NodeId id, size_t field, Value value) { b_.store({cell(id) + field}, value); }
  Value readable_bytes(NodeId id);

  Driver& driver_;
  const flow::Script& script_;
  loop::Builder b_;
  std::vector<Register> registers_;              // By node.
  std::vector<std::vector<NodeId>> defined_{1};  // By open scope.
  loop::Variable cycles_left_;
  int64_t unpaid_cycles_ = 0;
};

}  // namespace dy2st::kernels::cpu
