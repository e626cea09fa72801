// Complex values, which the builder keeps as two real parts.
#pragma once

#include "graph/builder.h"

namespace dy2st::graph {

// A real value with a last axis of 2 and the complex value whose parts that holds, as in memory.
Value as_pairs(Value z);
Value from_pairs(Value pairs);

// What `build` gives for the real parts of the operands, plus i times what it gives for the others.
template <class Build, class... Values>
Value on_parts(Build build, Values... operands) {
  const Value real = build(real_part(operands)...);
  return make_complex(real, build(imaginary_part(operands)...));
}

// The rest is for the builder, which passes complex operands on to these.
Value apply_complex(Op op, Value x, Value y);
Value complex_product(Value x, size_t axis);  // It pins the size of the axis.

// The product of complex values, given a product of real ones that is linear in each.
template <class Multiply>
Value bilinear(Multiply multiply, Value x, Value y) {
  const Value a = real_part(x), b = imaginary_part(x), c = real_part(y), d = imaginary_part(y);
  const Value ac = multiply(a, c), bd = multiply(b, d), ad = multiply(a, d), bc = multiply(b, c);
  const Value real = ac - bd;
  return make_complex(real, ad + bc);
}

}  // namespace dy2st::graph
