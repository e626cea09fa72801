// NumPy's side of one recording: its state, and its rules for making and writing arrays.
#pragma once

#include "frameworks/numpy/error_state.h"
#include "frameworks/numpy/library.h"
#include "frameworks/objects/objects.h"

namespace dy2st::frameworks::numpy {

// A scalar, such as an np.float64, is a Tensor of rank 0 that is never written and has no views.
class Recording final : public Importer {
 public:
  Recording(const Library& library, bytecode::GuardSink& guards, Objects& objects)
      : library(library),
        guards(guards),
        objects(objects),
        memory(objects.memory),
        errors(library, guards) {}

  Import guard(PyObject* object, guards::Source source) override;
  // Refuses one that kernels cannot take, or that is another library's.
  const Tensor& tensor(TensorId id);
  bool is_scalar(const Tensor& tensor) const { return tensor.maker == &library.scalars; }

  graph::Graph& graph() { return memory.graph(); }
  Value read(const Array& array) { return memory.read(array); }
  // Writes to a part of `target`, or to all of it. The value is broadcast, and has the dtype.
  void write(const Tensor& target, const Layout& part, Value value);
  void write(const Tensor& target, Value value) { write(target, target.layout, value); }

  // The strides must be dense. A run that uses the new array fails unless `proviso` is true.
  const Tensor& allocate(Value value, const Shape& strides, std::optional<Value> proviso = {});
  const Tensor& scalar(Value value);
  const Tensor& view(const Tensor& of, Array array, bool is_read_only = false);
  const Tensor& view(const Tensor& of, Layout layout, bool is_read_only = false) {
    return view(of, Array{of.storage, of.dtype, std::move(layout)}, is_read_only);
  }

  const Library& library;
  bytecode::GuardSink& guards;
  Objects& objects;
  Memory& memory;
  ErrorState errors;
};

}  // namespace dy2st::frameworks::numpy
