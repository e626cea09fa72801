// The tensors, arrays and scalars of one recording: which objects there are, and where each lies.
#pragma once

#include <deque>

#include "bytecode/framework.h"
#include "frameworks/demands.h"
#include "frameworks/memory.h"
#include "frameworks/objects/program.h"

namespace dy2st::frameworks {

using bytecode::Operand;
using bytecode::TensorId;

constexpr size_t index(TensorId id) { return static_cast<size_t>(id); }

// One Python object, or a series. For that, the layout is the first item's.
struct Tensor : Array {
  PyTypeObject* type;
  const Maker* maker;
  Traits traits;
  TensorId id;
  Origin origin;
  TensorId parent;  // What it is derived from, or itself.
  Tag tag;
  Scope scope;
  TensorId taken_from;  // Of a view: its parent, or another view of that.
  // Of what is or may be a view: its ViewKind, and its version when it was taken.
  Value view_kind, first_version;
  // Where that is not its storage's, as with `.data`.
  std::optional<graph::Flow::Variable> version;
  PyObject* converter = nullptr;  // As a Recipe has it.
  bool is_merged = false;         // It may be the same object as another.
  bool may_be_detached = false;   // Its view kind may be Detached.

  std::optional<Size> length;  // Of a series.
  Size pitch;                  // From one item to the next, in its storage.
  int64_t serial_step = 0;     // The same for their tags, unless they are merged.

  bool is_empty_series() const { return length && surely(*length == 0); }
};

inline bool has_kind(const Tensor& view, ViewKind kind) {
  const std::optional<graph::Scalar> known = as_constant(view.view_kind);
  return known && known->bits == static_cast<int64_t>(kind);
}

// All the items of a series, along a new first axis.
inline Array stacked(const Tensor& series) {
  return {series.storage, series.dtype,
          with_axis(series.layout, 0, series.length.value(), series.pitch), series.id};
}

// What a library makes of one of its objects.
struct Species {
  PyTypeObject* type;
  const Maker* maker;
  Traits traits;
};

// What the guards hold a real object to.
struct Import {
  Species species;
  DType dtype;
  Layout layout;        // No stride is negative.
  Axes flipped;         // The axes along which it runs the other way.
  guards::Source slot;  // Holds the lowest address of any element.
};

class Importer {
 public:
  // Refuses an object that kernels cannot take.
  virtual Import guard(PyObject* object, guards::Source source) = 0;

 protected:
  ~Importer() = default;
};

class Objects {
 public:
  explicit Objects(Memory& memory) : memory(memory) {}

  graph::Graph& graph() { return memory.graph(); }

  TensorId import(PyObject* object, guards::Source source, Importer& importer);
  PyTypeObject* type_of(TensorId id) const;
  // Guards an imported object on its first use.
  const Tensor& tensor(TensorId id);

  // Each of these four gives a tensor to be added, once its library has had its say.
  // The strides must be dense. A run that uses the contents fails unless `proviso` is true.
  Tensor allocated(Species species, Value value, const Shape& strides,
                   std::optional<Value> proviso = {});
  Tensor derived(Species species, const Tensor& from, Origin how);
  Tensor view_of(Species species, const Tensor& of, Array array, ViewKind kind);
  Tensor rows_of(Species species, const Tensor& of, size_t axis, ViewKind kind);  // A series.

  // Gives it an id and a scope.
  const Tensor& add(Tensor tensor);
  // Adds a row-major tensor for any value of the graph. It is absent if its branch does not run.
  const Tensor& add_holder(Species species, Value value);
  // For what autograd changes in the tensors that are there.
  Tensor* find(TensorId id);
  TensorId next_id() const { return static_cast<TensorId>(entries_.size()); }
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

  Memory& memory;
  // Both become parts of the program.
  graph::Evaluator evaluator;
  std::vector<LibraryCall> calls;

 private:
  struct Entry {
    std::optional<Tensor> tensor;  // Empty for an imported one until it is used.
    Ref object;                    // Of an imported one, as are the rest.
    guards::Source source = guards::Source::None;
    Importer* importer = nullptr;
  };

  Tag next_tag();
  void note_owner(const Tensor& tensor);

  std::deque<Entry> entries_;  // References to tensors stay valid as it grows.
  std::vector<TensorId> owners_, imports_;
  std::optional<graph::Flow::Variable> serial_;
};

}  // namespace dy2st::frameworks
