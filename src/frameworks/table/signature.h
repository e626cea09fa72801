// Matching a call's arguments to parameters.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "frameworks/table/operand.h"

namespace dy2st::frameworks {

// Written as "Tensor input, Dims? dim, bool keepdim=False, *, out". Parameters before `/`
// have no keyword, and those after `*` are keyword-only. `?` or a default of None admits None.
// `out` is short for an optional tensor. A parameter that is left out makes its use an eager op.
class Signature {
 public:
  enum class Type {
    Tensor,
    Tensors,
    Series,   // Only as the first parameter.
    Operand,  // A tensor or a number.
    Scalar,   // A bool, an int or a float. No number need be a constant.
    Int,
    Ints,  // A sequence; or, as the only positional parameter, all the positional arguments.
    Dims,  // A sequence of ints, or one.
    Bool,
    Text,
    DType,
    Any,
    Rest,  // All the positional arguments.
  };

  struct Parameter {
    std::string name;
    Type type;
    bool admits_none;
    std::optional<Operand> default_value;
  };

  explicit Signature(std::string_view text);

  // Gives the number that a tensor stands for, or else the operand as it is.
  using AsScalar = std::function<Operand(const Operand&)>;

  // One operand for each parameter, if the call fits. `args` are unpacked. `as_scalar`, if it is
  // set, is applied wherever a number is wanted.
  std::optional<std::vector<Operand>> bind(std::span<const Operand> args,
                                           std::span<const std::string_view> keywords,
                                           bool is_method, const AsScalar& as_scalar) const;

  std::optional<size_t> position(std::string_view name) const;
  const std::vector<Parameter>& parameters() const { return parameters_; }
  bool takes_series() const { return !parameters_.empty() && parameters_[0].type == Type::Series; }

 private:
  std::vector<Parameter> parameters_;
  size_t positional_count_ = 0, first_named_ = 0;
};

}  // namespace dy2st::frameworks
