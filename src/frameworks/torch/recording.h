// torch's side of one recording: its state, and its rules for making and writing tensors.
#pragma once

#include "frameworks/objects/objects.h"
#include "frameworks/torch/autocast.h"
#include "frameworks/torch/library.h"

namespace dy2st::frameworks::torch {

class Gpu;
class Tape;

class Recording final : public Importer {
 public:
  Recording(Library& library, bytecode::GuardSink& guards, Objects& objects);
  Recording(const Recording&) = delete;
  ~Recording();

  // Guards torch's state, and hands back if nothing can compile in it. Precedes every call.
  void enter();

  Gpu& gpu();  // The current one, which it guards. Hands back if nothing can compile for it.

  Import guard(PyObject* tensor, guards::Source source) override;
  // Refuses one that kernels cannot take, or that is another library's.
  const Tensor& tensor(TensorId id);

  graph::Graph& graph() { return memory.graph(); }
  Value read(const Array& array) { return memory.read(array); }
  // Broadcasts and casts the value.
  void write(const Tensor& target, Value value);

  // A run that uses the new tensor fails unless `proviso` is true.
  const Tensor& allocate(Value value, const Shape& strides, std::optional<Value> proviso = {});
  const Tensor& view(const Tensor& of, Array array, ViewKind kind = ViewKind::Plain);
  const Tensor& view(const Tensor& of, Layout layout, ViewKind kind = ViewKind::Plain);
  const Tensor& retyped(const Tensor& of, Array array, bool is_conjugate);
  // A copy with the values of a lazy conjugate. It is marked read-only, and so are its views.
  const Tensor& stand_in(const Tensor& of, Value value);
  const Tensor& detach(const Tensor& tensor, Origin how);

  // The series that unbind gives.
  const Tensor& rows_of(const Tensor& tensor, size_t axis);

  // Refuses if autograd would have to record the use of this tensor, in a call that is not
  // differentiated.
  void forbid_autograd(const Tensor& tensor) const;
  bool needs_gradient(const Tensor& tensor) const {
    return tensor.traits.requires_grad && is_grad_enabled();
  }
  bool is_inference_mode() const { return is_inference_mode_; }
  Species species(Traits traits) const;
  bool is_grad_enabled() const { return was_grad_enabled_ != ((mode & 1) != 0); }
  void set_grad_enabled(bool enabled) {
    mode = (mode & ~1U) | (enabled != was_grad_enabled_ ? 1 : 0);
  }

  // These are about the CPU.
  bool has_changed_autocast();  // So that operators would do otherwise than at the start.
  bool is_autocasting() { return mode >> 1 == 0 ? was_autocasting_ : autocast().is_enabled; }
  Autocast autocast();
  void set_autocast(const Autocast& settings);
  void clear_autocast_cache();

  DType default_dtype();
  // Guards the answer of a function in torch._C.
  Ref pin(const char* query) { return guards.pin_call(library.c_module.attr(query).get()); }

  Surroundings surroundings() const;

  Library& library;
  bytecode::GuardSink& guards;
  Objects& objects;
  Memory& memory;
  const std::unique_ptr<Tape> tape;
  Ref default_device;      // Null unless a mode sets it.
  bool is_on_gpu = false;  // Whether the call that is being recorded makes its tensors there.
  Mode mode = 0;           // 1 while grad mode is switched, plus twice the AutocastChanges.

 private:
  ViewKind kind_of_view(ViewKind kind) const;

  bool has_entered_ = false, was_grad_enabled_ = false, is_inference_mode_ = false;
  bool was_autocasting_ = false;
  std::optional<Autocast> first_autocast_;
};

}  // namespace dy2st::frameworks::torch
