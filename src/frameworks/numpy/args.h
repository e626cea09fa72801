// What a table row sees of a call: its arguments by name, and the ways to deliver a result.
#pragma once

#include "frameworks/numpy/recording.h"
#include "frameworks/table/arguments.h"

namespace dy2st::frameworks::numpy {

// What np.asarray would make of an operand.
struct ArrayLike {
  Value value;
  Layout layout;
  const Tensor* tensor = nullptr;  // If it is an array or a scalar already.
  bool is_weak = false;            // It is a Python int, float or complex.

  DType dtype() const { return value.dtype(); }
  const Shape& shape() const { return layout.shape; }
  size_t rank() const { return layout.shape.size(); }
};

// Takes arrays, scalars, Python's numbers, series, ranges, and nested sequences of those.
ArrayLike array_like(Recording& recording, const Operand& operand);
// The same, and a Python int that needs all 64 bits, as a weak UInt64. It is only for where another
// dtype takes over, since NumPy makes a `ulonglong` of it.
ArrayLike weak_or_array_like(Recording& recording, const Operand& operand);
// Its elements as np.asarray(operand, dtype) has them. A Python number has to fit.
Value values_as(Recording& recording, const Operand& operand, DType dtype);
// The same as an assignment has them, where a scalar too has to fit a signed integer.
Value stored_as(Recording& recording, const Operand& operand, DType dtype);
// np.asarray(operand). An array is not read, so this is the way to take a view of one.
const Tensor& as_array(Recording& recording, const Operand& operand);

// As result_type, for any number of arrays.
DType common_dtype(const Library& library, std::vector<ArrayLike> arrays);

// The Python number that a scalar or an array of rank 0 holds, or else the operand as it is.
Operand as_scalar(Recording& recording, const Operand& operand);

// Whether a function written in Python would get integers that wrap in its arithmetic on sizes.
bool gets_narrow_sizes(Recording& recording, const bytecode::Call& call, const Operand& operand);

// Takes an int, or a sequence or a short vector of ints.
Shape sizes_in(Recording& recording, const Operand& operand);

size_t wrap_axis(int64_t axis, size_t rank);  // Counts a negative axis from the end.

class Args : public Arguments {
 public:
  Args(Recording& recording, const bytecode::Call& call, std::string_view name,
       const Signature& signature, std::vector<Operand> operands)
      : Arguments(call, signature, std::move(operands)), recording(recording), name(name) {}

  const Tensor& tensor(Name name) const { return recording.tensor((*this)[name].tensor); }
  ArrayLike array(Name name) const { return array_like(recording, (*this)[name]); }
  const Tensor& as_array(Name name) const { return numpy::as_array(recording, (*this)[name]); }
  Shape sizes(Name name) const;
  size_t axis(Name name, size_t rank) const { return wrap_axis(integer(name), rank); }
  Axes distinct_axes(Name name, size_t rank) const;  // In the order given.
  // The argument `a` and its axis `axis`, or if that is None, all its elements as a vector.
  std::pair<Value, size_t> along_axis(Name name = "a") const;
  char order(std::string_view allowed, char otherwise) const;  // The argument `order`.
  std::optional<DType> dtype(Name name = "dtype") const;       // Nothing for None.

  // A new array, by default in C order.
  Operand new_array(Value value) const {
    return new_array(value, contiguous_strides(shape_of(value)));
  }
  Operand new_array(Value value, const Shape& strides) const {
    return tensor_operand(recording.allocate(value, strides));
  }
  // The same, but for rank 0 a scalar, as most functions give.
  Operand result(Value value) const { return result(value, contiguous_strides(shape_of(value))); }
  Operand result(Value value, const Shape& strides) const {
    return value.rank() == 0 ? tensor_operand(recording.scalar(value)) : new_array(value, strides);
  }
  Operand view(const Tensor& of, Layout layout, bool is_read_only = false) const {
    return tensor_operand(recording.view(of, std::move(layout), is_read_only));
  }

  graph::Graph& graph() const { return recording.graph(); }

  Recording& recording;
  const std::string_view name;  // Of what was called, such as "sum" or "__radd__".
};

}  // namespace dy2st::frameworks::numpy
