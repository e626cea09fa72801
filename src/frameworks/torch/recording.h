// The tensors and the torch state of one recording.
#pragma once

#include <deque>
#include <string>

#include "bytecode/framework.h"
#include "frameworks/memory.h"
#include "frameworks/torch/program.h"

namespace dy2st::frameworks::torch {

using bytecode::Operand;
using bytecode::Reason;
using bytecode::TensorId;

constexpr size_t index(TensorId id) { return static_cast<size_t>(id); }

[[noreturn]] void refuse(Reason reason, std::string cause);

// For a condition without which eager raises.
inline void require(bool condition, const char* problem) {
  if (!condition) refuse(Reason::Raises, problem);
}

// For a condition without which the call is left to eager.
inline void cover(bool condition, const char* exception) {
  if (!condition) refuse(Reason::EagerOp, exception);
}

// Refuses a shape so large that arithmetic on its strides could overflow.
void check_shape(const Shape& shape);

// One Python tensor object.
struct Tensor : Array {
  TensorId id;
  Origin origin;
  TensorId parent;   // What it is derived from, or itself.
  TensorId counter;  // The owner of its version counter.
  bool requires_grad;
  bool is_inference;
  ViewKind view_kind;
  size_t first_version;  // The writes to its counter by the time it was made.
};

class Recording {
 public:
  Recording(Library& library, bytecode::GuardSink& guards) : library(library), guards(guards) {}

  // Guards torch's state, and hands back if nothing can compile in it. Precedes every call.
  void enter();

  TensorId import(PyObject* tensor, guards::Source source);
  PyTypeObject* type_of(TensorId id) const;
  // Guards an imported tensor on its first use, and refuses one that kernels cannot take.
  const Tensor& tensor(TensorId id);

  graph::Graph& graph() { return memory_.graph(); }
  Value read(const Array& array) { return memory_.read(array); }
  // Broadcasts and casts the value.
  void write(const Tensor& target, Value value);

  const Tensor& allocate(Value value, const Shape& strides);
  const Tensor& view(const Tensor& of, Array array, ViewKind kind = ViewKind::Plain);
  const Tensor& view(const Tensor& of, Layout layout, ViewKind kind = ViewKind::Plain);
  const Tensor& detach(const Tensor& tensor, Origin how);

  // Hands back if autograd would have to record the use of this tensor.
  void forbid_autograd(const Tensor& tensor) const;
  bool is_grad_enabled() const { return grad_mode_.at_end; }
  void set_grad_enabled(bool enabled) { grad_mode_.at_end = enabled; }
  DType default_dtype();
  // Guards the answer of a function in torch._C.
  Ref pin(const char* query) { return guards.pin_call(library.c_module.attr(query).get()); }

  std::unique_ptr<bytecode::Program> finish(std::span<const TensorId> escaping);

  Library& library;
  bytecode::GuardSink& guards;

 private:
  struct Entry {
    std::optional<Tensor> tensor;  // Empty for an imported one until it is used.
    Ref object;                    // Of an imported one, as is `source`.
    guards::Source source = guards::Source::None;
    size_t writes = 0;  // Through any tensor whose counter it owns.
  };

  Entry& entry(TensorId id) { return entries_[index(id)]; }
  const Tensor& add(Tensor tensor);
  TensorId next_id() const { return static_cast<TensorId>(entries_.size()); }
  Recipe recipe_for(const Entry& made, std::vector<Value>& results);

  Memory memory_;
  std::deque<Entry> entries_;        // References to tensors stay valid as it grows.
  std::optional<kernels::Isa> isa_;  // Set by `enter`.
  Program::GradMode grad_mode_{};
  bool is_inference_mode_ = false;
};

}  // namespace dy2st::frameworks::torch
