// A call's arguments by name, as a table row of either library sees them.
#pragma once

#include <string_view>
#include <vector>

#include "frameworks/table/signature.h"

namespace dy2st::frameworks {

class Arguments {
 public:
  using Name = std::string_view;

  Arguments(const bytecode::Call& call, const Signature& signature, std::vector<Operand> operands)
      : call(call), signature_(signature), operands_(std::move(operands)) {}

  // False for None, and for a parameter that this overload lacks.
  bool has(Name name) const;
  const Operand& operator[](Name name) const;

  // These three need a constant. They pin an int, and throw Undecided for what cannot be pinned.
  graph::Scalar number(Name name) const { return pinned_number((*this)[name]); }
  int64_t integer(Name name) const { return size(name).pin(); }
  bool flag(Name name) const { return has(name) && number(name).as_int() != 0; }

  Size size(Name name) const { return as_int((*this)[name]).value(); }
  std::string_view text(Name name) const { return as_text((*this)[name]).value(); }
  Shape ints(Name name) const;

  const bytecode::Call& call;  // As the program made it.

 protected:
  const Signature& signature_;
  std::vector<Operand> operands_;
};

}  // namespace dy2st::frameworks
