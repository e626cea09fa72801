#include "frameworks/torch/operators/elementwise.h"

#include <algorithm>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/torch/promotion.h"

namespace dy2st::frameworks::torch {

DType computation_type(const Args& args, Domain domain, std::span<const Operand* const> operands) {
  const DType dtype = result_type(args.recording, operands);
  if (domain == Domain::Reals && !is_float(dtype)) return args.recording.default_dtype();
  const bool is_excluded = (domain == Domain::Numbers && dtype == DType::Bool) ||
                           (domain == Domain::Bits && is_float(dtype)) ||
                           (domain == Domain::Floats && !is_float(dtype));
  cover(!is_excluded, "the dtype is not covered");
  return dtype;
}

Elementwise::Elementwise(const Args& args, DType dtype, const std::vector<const Operand*>& operands)
    : args_(args), dtype_(dtype) {
  bool has_tensor = false;
  for (const Operand* operand : operands) {
    has_tensor |= operand->kind == Kind::Tensor;
    values_.push_back(add_operand(*operand, dtype));
  }
  cover(has_tensor || args.has("condition"), "no operand is a tensor");
}

Value Elementwise::add_condition(const Operand& operand) {
  const Value value = add_operand(operand, DType::Bool);
  std::rotate(layouts_.begin(), layouts_.end() - 1, layouts_.end());
  return value;
}

Operand Elementwise::result(Value value) const {
  return args_.elementwise_result(broadcast_to(value, shape_),
                                  elementwise_strides(shape_, layouts_));
}

Value Elementwise::add_operand(const Operand& operand, DType dtype) {
  Layout& layout = layouts_.emplace_back();
  if (operand.kind == Kind::Tensor) {
    const Tensor& tensor = args_.recording.tensor(operand.tensor);
    layout = tensor.layout;
    // Eager casts by making a copy, and looks at the copy's strides.
    if (tensor.dtype != dtype) layout.strides = preserved_strides(layout);
  }
  shape_ = broadcast(shape_, layout.shape);
  return args_.value_as(operand, dtype);
}

Recorder unary(Domain domain, Value (*formula)(Value)) {
  return [=](const Args& args) {
    const Elementwise x(args, domain);
    return x.result(formula(x[0]));
  };
}

Recorder unary(Domain domain, Value (*formula)(Value, const Args&)) {
  return [=](const Args& args) {
    const Elementwise x(args, domain);
    return x.result(formula(x[0], args));
  };
}

Recorder binary(Domain domain, Value (*formula)(Value, Value)) {
  return [=](const Args& args) {
    const Elementwise x(args, domain);
    return x.result(formula(x[0], x[1]));
  };
}

Recorder like_input(Domain domain, Value (*formula)(Value, const Args&)) {
  return [=](const Args& args) {
    const DType dtype = computation_type(args, domain, args.array_operands());
    return args.elementwise_result(formula(args.value_as(args["input"], dtype), args),
                                   preserved_strides(args.input().layout));
  };
}

Value scaled(Value x, const Args& args, Args::Name name) {
  if (!args.has(name)) return x;
  const DType kind = number_type(args[name]).value();
  const bool is_allowed =
      x.dtype() == DType::Bool ? !is_float(kind) : kind != DType::Bool && can_cast(kind, x.dtype());
  cover(is_allowed, "the factor is of another kind");
  const bool is_one = args[name].kind == Kind::Constant && args.number(name).as_float() == 1;
  return is_one ? x : formulas::multiply(args.value_as(args[name], x.dtype()), x);
}

}  // namespace dy2st::frameworks::torch
