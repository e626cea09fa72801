// What elementwise operators share: promotion, broadcasting, and the strides of their results.
#pragma once

#include <span>
#include <vector>

#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {

// The common dtypes in which an operator computes.
enum class Domain {
  All,
  Numbers,  // Not bool.
  Bits,     // Not floats.
  Floats,
  Reals,  // Floats, and anything else becomes the default dtype.
};

DType computation_type(const Args& args, Domain domain, std::span<const Operand* const> operands);

// The operands of one elementwise call, cast to their common dtype.
class Elementwise {
 public:
  Elementwise(const Args& args, Domain domain) : Elementwise(args, domain, args.array_operands()) {}
  Elementwise(const Args& args, Domain domain, const std::vector<const Operand*>& operands)
      : Elementwise(args, computation_type(args, domain, operands), operands) {}
  Elementwise(const Args& args, DType dtype, const std::vector<const Operand*>& operands);

  Value operator[](size_t i) const { return values_[i]; }
  DType dtype() const { return dtype_; }

  // Takes in an operand that has no say in the dtype, and the first say in the strides.
  Value add_condition(const Operand& operand);

  Operand result(Value value) const;

 private:
  Value add_operand(const Operand& operand, DType dtype);

  const Args& args_;
  DType dtype_;
  Shape shape_;
  std::vector<Layout> layouts_;
  std::vector<Value> values_;
};

Recorder unary(Domain domain, Value (*formula)(Value));
Recorder binary(Domain domain, Value (*formula)(Value, Value));
// For a formula with further arguments.
Recorder unary(Domain domain, Value (*formula)(Value, const Args&));
// For operators that eager writes into a tensor made like the input.
Recorder like_input(Domain domain, Value (*formula)(Value, const Args&));

template <graph::Op op>
Value primitive(Value x, Value y) {
  return apply(op, x, y);
}

// A number argument in x's dtype.
inline Value parameter(Value x, const Args& args, Args::Name name) {
  return args.value_as(args[name], x.dtype());
}

// x times the number called `name`, if there is one. It may not be of a higher kind than x.
Value scaled(Value x, const Args& args, Args::Name name);

// The signatures that most rows have.
constexpr const char* kBare = "Tensor input";
constexpr const char* kUnary = "Tensor input, *, out";
constexpr const char* kBinary = "Tensor input, Operand other, *, out";
constexpr const char* kTwoTensors = "Tensor input, Tensor other, *, out";
constexpr const char* kTwoOperands = "Operand input, Operand other, *, out";

}  // namespace dy2st::frameworks::torch
