#include "frameworks/table/arguments.h"

namespace dy2st::frameworks {

bool Arguments::has(Name name) const {
  const std::optional<size_t> position = signature_.position(name);
  return position && !is_none(operands_[*position]);
}

const Operand& Arguments::operator[](Name name) const {
  const std::optional<size_t> position = signature_.position(name);
  if (!position) throw graph::InternalError("no parameter " + std::string(name));
  return operands_[*position];
}

Shape Arguments::ints(Name name) const {
  const Operand& operand = (*this)[name];
  if (const auto single = as_int(operand)) return {*single};
  Shape values;
  for (const Operand& item : operand.items) values.push_back(as_int(item).value());
  return values;
}

}  // namespace dy2st::frameworks
