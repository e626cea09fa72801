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

// Refuses a shape so large that arithmetic on its strides could overflow. Where only the
// plan will know, the plan checks.
void check_shape(const Shape& shape);

// One Python tensor object, or a series. For that, the layout is the first item's.
struct Tensor : Array {
  TensorId id;
  Origin origin;
  TensorId parent;  // What it is derived from, or itself.
  bool requires_grad;
  bool is_inference;
  Tag tag;
  Scope scope;
  // Of what is or may be a view: its ViewKind, and its version when it was taken.
  Value view_kind, first_version;
  std::optional<graph::Flow::Variable>
      version;                   // Where that is not its storage's, as with `.data`.
  bool is_merged = false;        // It may be the same object as another.
  bool may_be_detached = false;  // Its view kind may be Detached.

  std::optional<Size> length;  // Of a series.
  Size pitch;                  // From one item to the next, in its storage.
  int64_t serial_step = 0;     // The same for their tags, unless they are merged.

  bool is_empty_series() const { return length && surely(*length == 0); }
};

// All the items of a series, along a new first axis.
inline Array stacked(const Tensor& series) {
  return {series.storage, series.dtype,
          with_axis(series.layout, 0, series.length.value(), series.pitch)};
}

class Recording {
 public:
  Recording(Library& library, bytecode::GuardSink& guards, Memory& memory)
      : library(library), guards(guards), memory(memory) {}

  // Guards torch's state, and hands back if nothing can compile in it. Precedes every call.
  void enter();

  TensorId import(PyObject* tensor, guards::Source source);
  PyTypeObject* type_of(TensorId id) const { return entries_[index(id)].type; }
  // Guards an imported tensor on its first use, and refuses one that kernels cannot take.
  const Tensor& tensor(TensorId id);

  graph::Graph& graph() { return memory.graph(); }
  Value read(const Array& array) { return memory.read(array); }
  // Broadcasts and casts the value.
  void write(const Tensor& target, Value value);

  // A run that uses the new tensor fails unless `proviso` is true.
  const Tensor& allocate(Value value, const Shape& strides, std::optional<Value> proviso = {});
  const Tensor& view(const Tensor& of, Array array, ViewKind kind = ViewKind::Plain);
  const Tensor& view(const Tensor& of, Layout layout, ViewKind kind = ViewKind::Plain);
  const Tensor& detach(const Tensor& tensor, Origin how);

  // The series that unbind gives.
  const Tensor& rows_of(const Tensor& tensor, size_t axis);

  // Hands back if autograd would have to record the use of this tensor.
  void forbid_autograd(const Tensor& tensor) const;
  bool was_grad_enabled() const { return was_grad_enabled_; }
  bool is_grad_enabled() const { return was_grad_enabled_ != is_grad_switched; }
  void set_grad_enabled(bool enabled) { is_grad_switched = enabled != was_grad_enabled_; }
  DType default_dtype();
  // Guards the answer of a function in torch._C.
  Ref pin(const char* query) { return guards.pin_call(library.c_module.attr(query).get()); }

  // Gives it an id and a scope. Its type is Tensor unless another is given.
  const Tensor& add(Tensor tensor, PyTypeObject* type = nullptr);
  // From here on, new tensors' tags differ from those that earlier trips have given out.
  void advance_serial(Size count);
  Value version_of(const Tensor& tensor);

  bool is_merged(TensorId id) const;
  Value identical(TensorId a, TensorId b);
  TensorId owner_of(StorageId storage) const { return owners_[static_cast<size_t>(storage)]; }
  std::vector<TensorId> bases_of(const Tensor& merged);
  bool is_imported(StorageId site) const;
  guards::Source source_of(TensorId imported) const { return entries_[index(imported)].source; }
  std::span<const TensorId> imports() const { return imports_; }  // Those that have been used.

  Library& library;
  bytecode::GuardSink& guards;
  Memory& memory;
  bool is_grad_switched = false;

 private:
  struct Entry {
    std::optional<Tensor> tensor;  // Empty for an imported one until it is used.
    PyTypeObject* type;
    Ref object;  // Of an imported one, as is `source`.
    guards::Source source = guards::Source::None;
  };

  TensorId next_id() const { return static_cast<TensorId>(entries_.size()); }
  Tag next_tag();
  Tensor derived(const Tensor& from, Origin how);
  Tensor view_of(const Tensor& of, Array array, ViewKind kind);
  void note_owner(const Tensor& tensor);

  std::deque<Entry> entries_;  // References to tensors stay valid as it grows.
  std::vector<TensorId> owners_, imports_;
  std::optional<graph::Flow::Variable> serial_;
  bool has_entered_ = false, was_grad_enabled_ = false, is_inference_mode_ = false;
};

}  // namespace dy2st::frameworks::torch
