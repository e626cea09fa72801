#include "bytecode/numbers.h"

#include <opcode.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "bytecode/operator_table.h"
#include "bytecode/protocol.h"
#include "graph/powers_of_two.h"

namespace dy2st::bytecode {
namespace {

using graph::DType;
using graph::Op;
using graph::Scalar;

constexpr int64_t kMostInteger = int64_t{1} << 62, kMostExact = int64_t{1} << 53;
constexpr int64_t kHint = 8;  // For an int of which nothing is known.

bool is_float(Sym number) { return number->type == &PyFloat_Type; }

std::optional<int64_t> small_value(PyObject* integer) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(integer, &overflow);
  const bool is_small = overflow == 0 && value > -kMostInteger && value < kMostInteger;
  return is_small ? std::optional(value) : std::nullopt;
}

// Where that takes no new symbol.
std::optional<Size> known_size(Trace& t, Sym number) {
  return is_float(number) || (!number->real && !number->size) ? std::nullopt : size_of(t, number);
}

Value magnitude(Value x) { return apply(Op::Abs, x); }
Value equal(Value x, double y) { return apply(Op::Eq, x, constant_like(x, y)); }
Value integer_of(Trace& t, Sym number) { return cast(value_of(t, number), DType::Int64); }
Value float_of(Trace& t, Sym number) { return cast(value_of(t, number), DType::Float64); }

// Python compares and divides ints without rounding them first.
Value exact_float_of(Trace& t, Sym number) {
  const Value x = float_of(t, number);
  const std::optional<Size> size = known_size(t, number);
  const bool is_exact = size && surely(*size < kMostExact) && surely(*size > -kMostExact);
  if (number->type == &PyLong_Type && !is_exact) check(magnitude(x) < kMostExact);
  return x;
}

Value finite(Value x) {
  check(magnitude(x) < INFINITY);
  return x;
}

Value to_integer(Value whole) {
  check(magnitude(whole) < kMostInteger);
  return cast(whole, DType::Int64);
}

Value without_overflow(Op op, Value a, Value b) {
  const Value result = apply(op, a, b);
  const auto check_within = [](Value x, int64_t bound) {
    const auto limit = [&](int64_t n) { return constant(*x.graph, {DType::Int64, n}); };
    check((x < limit(bound)) & (x > limit(-bound)));
  };
  if (as_constant(a)) std::swap(a, b);
  const std::optional<Scalar> known = as_constant(b);
  if (op != Op::Mul) {
    // With one term in range, a sum that wraps around ends up out of it.
    check_within(b, kMostInteger);
    check_within(result, kMostInteger);
  } else if (known && known->bits > 0) {
    check_within(a, kMostInteger / known->bits);
  } else {
    check(magnitude(cast(a, DType::Float64) * cast(b, DType::Float64)) < kMostInteger);
  }
  return result;
}

Value floor_divide(Value a, Value b) {
  if (const auto n = exponent_of_two(b)) return apply(Op::ShiftRight, a, constant_like(a, *n));
  check(~equal(b, 0));
  if (const auto divisor = as_constant(b); !divisor || divisor->bits < 0) check(a > -kMostInteger);
  const Value rest = a - a / b * b;
  return a / b - cast(~equal(rest, 0) & apply(Op::Xor, rest < 0, b < 0), DType::Int64);
}

std::optional<Size> on_sizes(Trace& t, int operation, Size a, Size b) try {
  const bool divides = operation == NB_FLOOR_DIVIDE || operation == NB_REMAINDER;
  if (divides && !expect(b != 0)) raise_error(t, PyExc_ZeroDivisionError);
  const bool is_small = b.is_constant() && b.bits() >= 0 && b.bits() < 31;
  Size result;
  switch (operation) {
    case NB_ADD: result = a + b; break;
    case NB_SUBTRACT: result = a - b; break;
    case NB_MULTIPLY: result = a * b; break;
    case NB_FLOOR_DIVIDE: result = a / b; break;
    case NB_REMAINDER: result = a % b; break;
    case NB_LSHIFT:
    case NB_RSHIFT:
      if (!is_small) return std::nullopt;
      result = operation == NB_LSHIFT ? a * (1 << b.bits()) : a / (1 << b.bits());
      break;
    case NB_POWER:
      if (!identical(b, 2)) return std::nullopt;
      result = a * a;
      break;
    default: return std::nullopt;
  }
  const bool fits = result.surely_fits() ||
                    (result.is_known_at_entry() && result < kMostInteger && result > -kMostInteger);
  return fits ? std::optional(result) : std::nullopt;
} catch (const graph::SizeOverflow&) {
  return std::nullopt;
}

std::optional<Value> on_integers(int operation, Value a, Value b) {
  constexpr int64_t kMostExponent = 16, kMostShift = 61;
  const std::optional<Scalar> known = as_constant(b);
  const auto is_within = [&](int64_t most) {
    return known && known->bits >= 0 && known->bits <= most;
  };
  switch (operation) {
    case NB_ADD: return without_overflow(Op::Add, a, b);
    case NB_SUBTRACT: return without_overflow(Op::Sub, a, b);
    case NB_MULTIPLY: return without_overflow(Op::Mul, a, b);
    case NB_FLOOR_DIVIDE: return floor_divide(a, b);
    case NB_REMAINDER: return exponent_of_two(b) ? a & (b - 1) : a - floor_divide(a, b) * b;
    case NB_LSHIFT:
      if (known && !is_within(kMostShift)) return std::nullopt;
      check((b >= 0) & (b <= kMostShift));
      return without_overflow(Op::Mul, a, apply(Op::ShiftLeft, constant_like(a, 1), b));
    case NB_RSHIFT:
      check(b >= 0);
      return apply(Op::ShiftRight, a, apply(Op::Min, b, constant_like(b, kMostShift + 2)));
    case NB_POWER: {
      if (!is_within(kMostExponent)) return std::nullopt;
      Value product = constant_like(a, 1);
      for (int64_t i = 0; i < known->bits; ++i) product = without_overflow(Op::Mul, product, a);
      return product;
    }
    default: return std::nullopt;
  }
}

// Python raises, or gives a complex number, wherever a power of finite numbers is not finite.
std::optional<Value> on_floats(Trace& t, int operation, Value a, Value b) {
  const std::optional<Scalar> known = as_constant(b);
  switch (operation) {
    case NB_ADD: return a + b;
    case NB_SUBTRACT: return a - b;
    case NB_MULTIPLY: return a * b;
    case NB_TRUE_DIVIDE: check(~equal(b, 0)); return a / b;
    case NB_FLOOR_DIVIDE: return finite_formula(t, "//", {a, b});
    case NB_REMAINDER: return finite_formula(t, "%", {a, b});
    case NB_POWER:
      if (known && known->as_float() == 2) return finite(a * a);
      if (known && known->as_float() == 0.5) return finite(apply(Op::Sqrt, a + 0.0));
      return finite(apply(Op::Pow, a, b));
    default: return std::nullopt;
  }
}

std::optional<Value> on_values(Trace& t, int operation, Sym left, Sym right) {
  const bool has_float = is_float(left) || is_float(right);
  if (operation == NB_AND || operation == NB_OR || operation == NB_XOR) {
    if (has_float) return std::nullopt;
    const Op op = operation == NB_AND ? Op::And : operation == NB_OR ? Op::Or : Op::Xor;
    const auto convert = left->type == right->type ? value_of : integer_of;
    return apply(op, convert(t, left), convert(t, right));
  }
  if (has_float) return on_floats(t, operation, float_of(t, left), float_of(t, right));
  if (operation != NB_TRUE_DIVIDE) {
    return on_integers(operation, integer_of(t, left), integer_of(t, right));
  }
  return on_floats(t, operation, exact_float_of(t, left), exact_float_of(t, right));
}

bool may_compute_from_sizes(Trace& t) {
  return t.has_computed_from_sizes = t.options.computes_from_sizes;
}

// Whether the graph is the place for an operation that sizes cannot express. What is known at entry
// is better held to its value than made late, unless the result is a float.
bool belongs_in_graph(Trace& t, Sym left, Sym right, bool gives_float) {
  if (!t.options.converts() || !fits_in_graph(t, left) || !fits_in_graph(t, right)) return false;
  return is_late(left) || is_late(right) ||
         (gives_float && !(is_readable(left) && is_readable(right)) && may_compute_from_sizes(t));
}

template <typename Operand>
auto compared(int operation, Operand a, Operand b, auto is_equal, auto is_unequal) {
  switch (operation) {
    case Py_LT: return a < b;
    case Py_LE: return a <= b;
    case Py_GT: return a > b;
    case Py_GE: return a >= b;
    default: return operation == Py_EQ ? is_equal : is_unequal;
  }
}

struct Function {
  Value (*on_float)(Value x);
  bool keeps_an_int = false;  // Of an int, it is that int.
};

template <Op op>
Value whole(Value x) {
  return to_integer(apply(op, x));
}

Value root(Value x) {
  check(~(x < 0));
  return apply(Op::Sqrt, x);
}

std::string name_of(PyObject* callable) {
  return text_of(Ref::borrow(callable).attr("__name__").get());
}

// The exact ones among builtins, the functions of `math`, and the methods of int and float, none of
// which share a name.
const Function* function_named(const std::string& name) {
  static const std::map<std::string, Function> functions{
      {"float", {[](Value x) { return x; }}},
      {"__float__", {[](Value x) { return x; }}},
      {"int", {whole<Op::Trunc>, true}},
      {"__int__", {whole<Op::Trunc>, true}},
      {"trunc", {whole<Op::Trunc>, true}},
      {"floor", {whole<Op::Floor>, true}},
      {"ceil", {whole<Op::Ceil>, true}},
      {"round", {whole<Op::Round>, true}},
      {"fabs", {magnitude}},
      {"sqrt", {root}},
      {"isnan", {[](Value x) { return apply(Op::Ne, x, x); }}},
      {"isinf", {[](Value x) { return equal(magnitude(x), INFINITY); }}},
      {"isfinite", {[](Value x) { return magnitude(x) < INFINITY; }}},
  };
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : &found->second;
}

Ref apply_operator(std::span<PyObject* const> operands, size_t) {
  const Operator& op = binary_operator(PyLong_AsLong(operands[2]));
  return Ref::checked(op.apply(operands[0], operands[1]));
}

// Whether it follows from sizes by a function whose last bit may not be Python's. Then it is forced
// for any decision, since such as int(log(n) / log(2)) lie right on a tie.
bool is_rounded(Sym number) {
  std::unordered_set<Sym> seen;
  for (Syms pending{number}; !pending.empty();) {
    const Sym last = pending.back();
    pending.pop_back();
    if (!is_late(last) || last->action == nullptr || !seen.insert(last).second) continue;
    if (last->action == apply_operator) {
      if (PyLong_AsLong(last->parts[2]->real.get()) == NB_POWER) return true;
    } else if (function_named(name_of(last->parts[0]->real.get())) == nullptr) {
      return true;
    }
    pending.insert(pending.end(), last->parts.begin(), last->parts.end());
  }
  return false;
}

// The `parts` of an int that lies a fixed way from a real one, as a loop's counter does.
Syms as_sum(Trace& t, Size size) try {
  constexpr size_t kMostCandidates = 16;
  for (const auto& [real, symbol] : t.symbols | std::views::take(kMostCandidates)) {
    const Size rest = size - symbol;
    if (rest.is_constant()) return {real, t.integer(rest.bits()), t.integer(NB_ADD)};
  }
  return {};
} catch (const graph::SizeOverflow&) {
  return {};
}

Sym late_number(Trace& t, PyTypeObject* type) {
  if (!t.options.converts()) refuse(t.options.why_unconverted, Reason::ValueExit);
  t.is_converted = true;
  return t.make(type);
}

}  // namespace

Sym number(Trace& t, Size size) {
  size = resolved(size);
  if (size.is_constant()) return t.integer(size.bits());
  const Sym made = size.is_known_at_entry() ? t.make(&PyLong_Type) : late_number(t, &PyLong_Type);
  made->size = size;
  if (size.is_known_at_entry()) made->parts = as_sum(t, size);
  return made;
}

Sym number(Trace& t, Value scalar) {
  const DType dtype = scalar.dtype();
  if (is_complex(dtype)) return complex_number(t, scalar);
  if (const std::optional<Scalar> known = as_constant(scalar)) {
    if (dtype == DType::Bool) return t.boolean(known->bits != 0);
    if (dtype == DType::Int64) return t.integer(known->bits);
    return t.constant(Ref::checked(PyFloat_FromDouble(known->as_float())).get());
  }
  const Sym made = late_number(t, dtype == DType::Bool    ? &PyBool_Type
                                  : dtype == DType::Int64 ? &PyLong_Type
                                                          : &PyFloat_Type);
  made->value = scalar;
  return made;
}

bool is_late(Sym object) {
  if (object->real || is_choice(object)) return false;
  return object->value || (object->size && !object->size->is_known_at_entry());
}

bool is_number(Trace& t, Sym object) {
  PyTypeObject* const type = t.type_of(object);
  return type == &PyLong_Type || type == &PyFloat_Type || type == &PyBool_Type;
}

bool fits_in_graph(Trace& t, Sym object) {
  return is_number(t, object) && (is_float(object) || !object->real || size_of(t, object));
}

Value value_of(Trace& t, Sym number) {
  if (!number->real && number->value) return *number->value;
  if (t.type_of(number) == &PyComplex_Type) return complex_value_of(t, number);
  if (t.type_of(number) == &PyLong_Type) return as_value(t.graph, size_of(t, number).value());
  if (t.is_open(number)) return t.import_float(number);
  PyObject* const known = t.constant_of(number);
  return constant(t.graph, is_float(number)
                               ? Scalar::of_float(DType::Float64, PyFloat_AS_DOUBLE(known))
                               : Scalar::of_int(DType::Bool, known == Py_True));
}

std::optional<Size> size_of(Trace& t, Sym number) {
  if (number->size) return number->size;
  if (!number->real) return as_size(cast(*number->value, DType::Int64), kHint);
  if (t.is_open(number)) {
    if (const std::optional<Size> symbol = t.guards.integer(number->source)) {
      if (std::ranges::count(t.symbols, number, &std::pair<Sym, Size>::first) == 0)
        t.symbols.emplace_back(number, *symbol);
      return symbol;
    }
  }
  const std::optional<int64_t> known = small_value(t.number_or_text_of(number));
  return known ? std::optional<Size>(*known) : std::nullopt;
}

Sym truth_of(Trace& t, graph::Fact fact) {
  fact = {fact.relation, resolved(fact.left), resolved(fact.right)};
  if (are_constant(fact.left, fact.right)) return t.boolean(fact);
  if (fact.left.is_known_at_entry() && fact.right.is_known_at_entry()) return t.assumed(fact);
  if (surely(fact) || !possibly(fact)) return t.boolean(surely(fact));
  return number(t, as_value(t.graph, fact));
}

Sym negation(Trace& t, Sym boolean) {
  if (is_late(boolean)) return number(t, ~*boolean->value);
  const bool answer = t.constant_of(boolean) != Py_True;
  return boolean->is_varying ? t.assumed(answer) : t.boolean(answer);
}

Sym apply_to_numbers(Trace& t, int operation, Sym left, Sym right) {
  operation %= NB_INPLACE_ADD;
  if (!is_float(left) && !is_float(right)) {
    const std::optional<Size> a = known_size(t, left), b = known_size(t, right);
    if (const auto size = a && b ? on_sizes(t, operation, *a, *b) : std::nullopt) {
      const Sym result = number(t, *size);
      if (!is_readable(result) && is_readable(left, 1) && is_readable(right, 1))
        result->parts = {left, right, t.integer(operation)};
      return result;
    }
  }
  const bool gives_float = is_float(left) || is_float(right) || operation == NB_TRUE_DIVIDE;
  if (!belongs_in_graph(t, left, right, gives_float)) return nullptr;
  const std::optional<Value> result = on_values(t, operation, left, right);
  if (!result) return nullptr;
  return forcible_as(number(t, *result), apply_operator, {left, right, t.integer(operation)});
}

Sym compare_numbers(Trace& t, int operation, Sym left, Sym right) {
  if (is_rounded(left) || is_rounded(right)) return nullptr;
  const bool has_float = is_float(left) || is_float(right);
  if (!has_float) {
    const std::optional<Size> a = known_size(t, left), b = known_size(t, right);
    if (a && b) return truth_of(t, compared(operation, *a, *b, *a == *b, *a != *b));
  }
  if (!belongs_in_graph(t, left, right, has_float)) return nullptr;
  const auto convert = has_float ? exact_float_of : integer_of;
  const Value a = convert(t, left), b = convert(t, right);
  return number(t, compared(operation, a, b, apply(Op::Eq, a, b), apply(Op::Ne, a, b)));
}

Sym call_on_number(Trace& t, PyObject* pure_callable, Sym operand) {
  const std::string name = name_of(pure_callable);
  const bool is_int = operand->type == &PyLong_Type;
  const bool negates = name == "__neg__", is_absolute = name == "abs" || name == "__abs__";
  if (is_int && negates) return apply_to_numbers(t, NB_SUBTRACT, t.integer(0), operand);
  if (is_int && is_absolute && !operand->real) {
    const Sym negative = apply_to_numbers(t, NB_SUBTRACT, t.integer(0), operand);
    return number(t, max(*size_of(t, operand), *size_of(t, negative)));
  }
  const Function* const function = function_named(name);
  if (is_int &&
      (name == "__index__" || name == "__pos__" || (function && function->keeps_an_int))) {
    return operand;
  }
  if (is_readable(operand) || !t.options.converts()) return nullptr;
  if (is_float(operand) && (negates || is_absolute)) {
    return number(t, apply(negates ? Op::Neg : Op::Abs, *operand->value));
  }
  if (function == nullptr) return call_formula(t, pure_callable, {operand});
  if (!is_late(operand) && !may_compute_from_sizes(t)) return nullptr;
  if (function->keeps_an_int && is_rounded(operand)) return nullptr;
  if (function->keeps_an_int && !is_float(operand)) return number(t, integer_of(t, operand));
  return number(t, function->on_float(float_of(t, operand)));
}

std::optional<Value> finite_formula(Trace& t, std::string_view name,
                                    const std::vector<Value>& operands) {
  const std::optional<Value> result = t.framework.math_formula(name, operands);
  return result ? std::optional(finite(*result)) : std::nullopt;
}

Sym call_formula(Trace& t, PyObject* pure_callable, const Syms& operands) {
  const auto fits = [&](Sym x) { return fits_in_graph(t, x); };
  const auto is_for_guards = [](Sym x) { return is_readable(x); };
  if (!PyCFunction_Check(pure_callable) || !t.options.converts() ||
      std::ranges::all_of(operands, is_for_guards) || !std::ranges::all_of(operands, fits) ||
      !(std::ranges::any_of(operands, is_late) || t.options.computes_from_sizes)) {
    return nullptr;
  }
  std::vector<Value> values;
  for (const Sym operand : operands) values.push_back(float_of(t, operand));
  const std::optional<Value> result = finite_formula(t, name_of(pure_callable), values);
  if (!result) return nullptr;
  if (std::ranges::none_of(operands, is_late)) may_compute_from_sizes(t);
  return number(t, *result);
}

bool is_readable(Sym object, int depth) {
  constexpr int kMostOperations = 4;  // One within another.
  if (object->real) return true;
  return depth < kMostOperations && object->size && !object->parts.empty() &&
         is_readable(object->parts[0], depth + 1) && is_readable(object->parts[1], depth + 1);
}

Sym read_by_varying_key(Trace& t, guards::Reader reader, Sym container, Sym key) {
  const bool applies = container->real && t.type_of(key) == &PyLong_Type && t.is_open(key) &&
                       is_readable(key) && size_of(t, key) && !t.canonical(container)->is_written;
  return applies ? t.read(reader, container, as_read(t, key)) : nullptr;
}

bool can_be_forced(Sym object) {
  return !is_late(object) || (object->action != nullptr && object->type != &PyComplex_Type);
}

Sym forcible_as(Sym number, Action action, Syms operands) {
  const bool is_new = number->value && number->action == nullptr && !number->real;
  if (is_new && std::ranges::all_of(operands, can_be_forced)) {
    number->action = action;
    number->is_sealed = true;
    number->parts = std::move(operands);
  }
  return number;
}

Value empty_vector(graph::Graph& graph, DType dtype) {
  return constant(graph, Scalar::of_int(dtype, 0), {0});
}

Size as_length(Value scalar) {
  constexpr int64_t kMostLength = int64_t{1} << 36;
  return as_size(scalar, kHint, 0, kMostLength);
}

Value select_vector(Value condition, Value a, Value b) {
  const auto length = [](Value vector) { return as_value(*vector.graph, vector.shape()[0]); };
  return cond(condition, a, b, {as_length(cond(condition, length(a), length(b)))});
}

}  // namespace dy2st::bytecode
