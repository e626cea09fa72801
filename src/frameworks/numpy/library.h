// The imported NumPy module: its types, and how its objects are read and made.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "bytecode/framework.h"
#include "frameworks/objects/maker.h"
#include "frameworks/python.h"

namespace dy2st::frameworks::numpy {

using graph::DType;

constexpr size_t kMostAxes = 16;

// What kernels need to know of an array.
struct Description {
  DType dtype;
  std::span<const int64_t> shape;
  std::array<int64_t, kMostAxes> strides;  // In elements, and without their signs.
  uint32_t flipped;                        // A bit for each axis whose stride is negative.
  void* lowest;                            // The address of the element that lies first in memory.
  bool is_read_only;
};

// One for the process, and never destroyed. Only its source file uses NumPy's C interface.
struct Library {
  explicit Library(Ref numpy);  // Throws PythonError for a version before 2.

  bytecode::Family family_of(PyTypeObject* type) const;
  bool is_dtype_type(PyTypeObject* type) const;     // Of a number's dtype, or np.dtype itself.
  Ref implementation_of(PyObject* callable) const;  // What is behind a dispatcher, or else itself.

  // For a constant that np.dtype takes. Nothing if it does not, or if kernels cannot.
  std::optional<DType> dtype_named_by(PyObject* object) const;
  const Ref& object_for(DType dtype) const { return dtypes[static_cast<size_t>(dtype)]; }
  PyTypeObject* scalar_type(DType dtype) const;
  std::optional<DType> dtype_of_scalar(PyTypeObject* type) const;
  DType promoted(DType a, DType b) const;

  // Returns false unless its elements are aligned numbers in the machine's byte order.
  static bool describe(PyObject* array, Description& description);
  static void* value_in(PyObject* scalar);

  Ref module, core;
  PyTypeObject *array_type, *ufunc_type, *dispatcher_type;
  Ref no_value;                                // The default of arguments such as `keepdims`.
  std::array<Ref, graph::kDTypeCount> dtypes;  // Null for bfloat16.
  const Maker &arrays, &scalars;
};

}  // namespace dy2st::frameworks::numpy
