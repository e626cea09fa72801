// Python's complex numbers, where they are late. Each is built from two floats, and the plan checks
// that results are finite, so that no version's rules for infinities come into it.
#include <opcode.h>

#include <cmath>

#include "bytecode/actions.h"
#include "bytecode/numbers.h"
#include "bytecode/protocol.h"

namespace dy2st::bytecode {
namespace {

using graph::DType;
using graph::Op;

// From 3.14 a real operand has no imaginary part. Until then it has one of 0.
struct Parts {
  Value real;
  std::optional<Value> imaginary;

  Value second() const { return imaginary ? *imaginary : constant_like(real, 0); }
};

Parts parts_of(Trace& t, Sym number) {
  if (t.type_of(number) == &PyComplex_Type) {
    const Value value = complex_value_of(t, number);
    return {real_part(value), imaginary_part(value)};
  }
  const Value real = cast(value_of(t, number), DType::Float64);
  return {real, PY_MINOR_VERSION < 14 ? std::optional(constant_like(real, 0)) : std::nullopt};
}

Value magnitude(Value x) { return apply(Op::Abs, x); }

Parts product(const Parts& a, const Parts& b) {
  if (!a.imaginary) return {a.real * b.real, a.real * b.second()};
  if (!b.imaginary) return {a.real * b.real, *a.imaginary * b.real};
  return {a.real * b.real - *a.imaginary * *b.imaginary,
          a.real * *b.imaginary + *a.imaginary * b.real};
}

// Smith's method. A zero divisor gives NaN.
Parts quotient(const Parts& a, const Parts& b) {
  if (!b.imaginary) return {a.real / b.real, a.second() / b.real};
  const Value is_flat = magnitude(b.real) >= magnitude(*b.imaginary);
  const Value large = where(is_flat, b.real, *b.imaginary),
              small = where(is_flat, *b.imaginary, b.real);
  const Value ratio = small / large, scale = large + small * ratio, x = a.real, y = a.second();
  return {where(is_flat, x + y * ratio, x * ratio + y) / scale,
          where(is_flat, y - x * ratio, y * ratio - x) / scale};
}

Parts power(Parts base, int64_t exponent) {
  Parts result{constant_like(base.real, 1), constant_like(base.real, 0)};
  for (; exponent > 0; exponent /= 2, base = product(base, base)) {
    if (exponent % 2 == 1) result = product(result, base);
  }
  return result;
}

std::optional<Parts> combined(Trace& t, int operation, Sym left, Sym right) {
  constexpr int64_t kMostExponent = 100;  // Above that, CPython goes by angles.
  const Parts a = parts_of(t, left), b = parts_of(t, right);
  switch (operation) {
    case NB_ADD:
      if (!a.imaginary || !b.imaginary)
        return Parts{a.real + b.real, a.imaginary ? a.imaginary : b.imaginary};
      return Parts{a.real + b.real, *a.imaginary + *b.imaginary};
    case NB_SUBTRACT:
      if (!a.imaginary || !b.imaginary)
        return Parts{a.real - b.real, a.imaginary ? *a.imaginary : -*b.imaginary};
      return Parts{a.real - b.real, *a.imaginary - *b.imaginary};
    case NB_MULTIPLY: return product(a, b);
    case NB_TRUE_DIVIDE: return a.imaginary ? std::optional(quotient(a, b)) : std::nullopt;
    case NB_POWER: {
      const auto known = right->type == &PyLong_Type ? as_constant(b.real) : std::nullopt;
      if (!known || known->as_float() < 1 || known->as_float() > kMostExponent) return std::nullopt;
      return power(a, known->as_int());
    }
    default: return std::nullopt;
  }
}

}  // namespace

Sym complex_number(Trace& t, Value scalar) {
  scalar = cast(scalar, DType::Complex128);
  const Sym made = t.make_deferred(
      &PyComplex_Type, actions::call,
      {t.fixed(&PyComplex_Type), number(t, real_part(scalar)), number(t, imaginary_part(scalar))});
  made->value = scalar;
  if (!is_late(made->parts[1]) && !is_late(made->parts[2])) t.constant_of(made);
  return made;
}

Value complex_value_of(Trace& t, Sym number) {
  if (is_late(number)) return *number->value;
  const Py_complex known = PyComplex_AsCComplex(t.constant_of(number));
  const auto part = [&](double x) {
    return constant(t.graph, graph::Scalar::of_float(DType::Float64, x));
  };
  return make_complex(part(known.real), part(known.imag));
}

Sym apply_to_complex(Trace& t, int operation, Sym left, Sym right) {
  const auto fits = [&](Sym x) { return t.type_of(x) == &PyComplex_Type || fits_in_graph(t, x); };
  if (!(is_late(left) || is_late(right)) || !fits(left) || !fits(right)) return nullptr;
  const std::optional<Parts> result = combined(t, operation % NB_INPLACE_ADD, left, right);
  if (!result) return nullptr;
  check(magnitude(result->real) + magnitude(result->second()) < INFINITY);
  return complex_number(t, make_complex(result->real, result->second()));
}

Sym call_on_complex(Trace& t, const std::string& name, const Syms& operands) {
  const auto is_real = [&](Sym x) { return fits_in_graph(t, x); };
  if (name == "complex" && operands.size() == 2 && is_real(operands[0]) && is_real(operands[1])) {
    return complex_number(
        t, make_complex(parts_of(t, operands[0]).real, parts_of(t, operands[1]).real));
  }
  if (operands.size() != 1 || operands[0]->type != &PyComplex_Type) return nullptr;
  const Value x = real_part(*operands[0]->value), y = imaginary_part(*operands[0]->value);
  if (name == "real" || name == "imag") return number(t, name == "real" ? x : y);
  if (name == "conjugate" || name == "__neg__")
    return complex_number(t, make_complex(name == "conjugate" ? x : -x, -y));
  if (name != "abs" && name != "__abs__") return nullptr;
  return number(t, finite_formula(t, "hypot", {x, y}).value());
}

}  // namespace dy2st::bytecode
