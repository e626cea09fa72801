#include "frameworks/math.h"

#include <map>
#include <numbers>

#include "frameworks/formulas/elementary.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/float_parts.h"

namespace dy2st::frameworks {
namespace {

using graph::Op;

template <Op op, typename... Values>
Value primitive(Values... operands) {
  return apply(op, operands...);
}

// Even a remainder of 0 has the divisor's sign.
Value python_remainder(Value x, Value y) {
  return formulas::copy_sign(formulas::floor_remainder(x, y), y);
}

}  // namespace

std::optional<Value> math_formula(std::string_view name, std::span<const Value> operands) {
  namespace f = formulas;
  static const std::map<std::string_view, Value (*)(Value)> unary{
      {"exp", f::exp},
      {"expm1", f::expm1},
      {"exp2", f::exp2},
      {"log", f::log},
      {"log1p", f::log1p},
      {"log2", primitive<Op::Log2>},
      {"log10", primitive<Op::Log10>},
      {"sin", f::sin},
      {"cos", f::cos},
      {"tan", f::tan},
      {"asin", f::asin},
      {"acos", f::acos},
      {"atan", f::atan},
      {"sinh", f::sinh},
      {"cosh", f::cosh},
      {"tanh", f::tanh},
      {"asinh", f::asinh},
      {"acosh", f::acosh},
      {"atanh", f::atanh},
      {"erf", f::erf},
      {"erfc", primitive<Op::Erfc>},
      {"radians", [](Value x) { return x * (std::numbers::pi / 180); }},
      {"degrees", [](Value x) { return x * (180 / std::numbers::pi); }},
  };
  static const std::map<std::string_view, Value (*)(Value, Value)> binary{
      {"atan2", primitive<Op::Atan2>}, {"pow", primitive<Op::Pow>},
      {"fmod", primitive<Op::Fmod>},   {"hypot", f::hypot},
      {"copysign", f::copy_sign},      {"//", f::floor_divide},
      {"%", python_remainder},
  };
  if (operands.size() == 1 && unary.contains(name)) return unary.at(name)(operands[0]);
  if (operands.size() == 2 && binary.contains(name))
    return binary.at(name)(operands[0], operands[1]);
  return std::nullopt;
}

}  // namespace dy2st::frameworks
