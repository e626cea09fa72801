// What a table row sees of a call: its arguments by name, and the ways to deliver a result.
#pragma once

#include <string_view>

#include "frameworks/table/arguments.h"
#include "frameworks/torch/coverage.h"
#include "frameworks/torch/recording.h"
#include "frameworks/torch/strides.h"

namespace dy2st::frameworks::torch {

// Counts a negative axis from the end. Like eager, it lets a tensor of rank 0 have axes 0 and -1.
size_t wrap_axis(int64_t axis, size_t rank);
// The same for several, none of which may repeat. Rank 0 gives none.
Axes wrap_axes(const Shape& axes, size_t rank);

// The number that a tensor of rank 0 holds, where torch takes it for one. Any other operand is
// returned as it is.
Operand as_scalar(Recording& recording, const Operand& operand);

// Whether torch would pass a call with this argument to its __torch_function__.
bool may_override(const Recording& recording, const Operand& operand);

// Where an operator computes on float16 or bfloat16, what it reads here is float32, and what it
// delivers in float32 is rounded. A Tensor keeps its true dtype.
class Args : public Arguments {
 public:
  Args(Recording& recording, const bytecode::Call& call, const Signature& signature,
       std::vector<Operand> operands, bool is_in_place, uint16_t coverage);

  // The given parameters of type Tensor or Operand, in order, but for `out`.
  std::vector<const Operand*> array_operands() const;

  const Tensor& tensor(Name name) const { return recording.tensor((*this)[name].tensor); }
  const Tensor& input() const { return tensor("input"); }
  std::vector<const Tensor*> tensors(Name name) const;
  Value value(Name name) const { return working(recording.read(tensor(name)), (*this)[name]); }
  // A tensor or a number, cast to `dtype`.
  Value value_as(const Operand& operand, DType dtype) const;
  // A tensor that must already have `dtype`.
  Value value_of(Name name, DType dtype) const;
  // A tensor that must be floating point, or complex if the operator is covered for that.
  Value floats(Name name) const;

  // A constant. Refuses a number beyond float32, at which many operators raise.
  double real(Name name) const;
  // One constant for each of `count` axes, or one for them all. None is less than `least`.
  Shape per_axis(Name name, size_t count, Size least) const;
  size_t axis(Name name, size_t rank) const { return wrap_axis(integer(name), rank); }
  std::optional<DType> dtype() const;
  Format memory_format(Format otherwise) const;

  // Each returns a new tensor, or writes to the receiver of an in-place call or to `out`.
  Operand result(Value value) const { return result(value, contiguous_strides(shape_of(value))); }
  Operand result(Value value, const Shape& strides) const;
  // For a result in which each element depends only on the operands' elements in the same place.
  Operand elementwise_result(Value value, const Shape& strides) const;

  Operand view(Layout layout, ViewKind kind = ViewKind::Plain) const {
    return tensor_operand(recording.view(input(), std::move(layout), kind));
  }

  // Refuses to write where another operand lies, since eager raises or depends on its loop order.
  void forbid_overlap(const Array& target, const Array& source, bool is_elementwise) const;

  bool is_in_place() const { return is_in_place_; }
  graph::Graph& graph() const { return recording.graph(); }

  Recording& recording;

 private:
  Operand deliver(Value value, const Shape& strides, bool is_elementwise) const;

  std::optional<DType> find_half() const;
  Value working(Value x, const Operand& operand) const;

  bool is_in_place_;
  uint16_t coverage_;
  std::optional<DType> half_;  // The dtype for which float32 stands.
};

}  // namespace dy2st::frameworks::torch
