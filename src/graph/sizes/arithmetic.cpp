// Sums and products do not depend on what is known, so they give one form throughout a recording.
// Quotients, minima and maxima use what is known to stay simple.
#include <numeric>

#include "graph/sizes/tables.h"

namespace dy2st::graph {
namespace symbolic {
namespace {

using Form = Formula::Form;

bool is(Size size, int64_t constant) { return size.bits() == constant; }

// The quotient, if it can be shown to be -1, 0 or 1. The divisor is positive.
std::optional<int64_t> small_quotient(const Polynomial& a, const Polynomial& b) {
  for (const int64_t times : {0, -1, 1}) {
    const Polynomial rest = a - b * times;
    if (is_not_negative(rest) && is_not_negative(b - rest - 1)) return times;
  }
  return std::nullopt;
}

// (x / c + rest) / b is (x + c * rest) / (c * b), for positive c and b.
std::optional<Size> merged_quotients(const Polynomial& a, int64_t b) {
  for (const Term& term : a.terms()) {
    if (term.coefficient != 1 || term.monomial.atoms().size() != 1) continue;
    const auto [form, symbol, x, c] = tables()[term.monomial.atoms()[0]].formula;
    constexpr int64_t kSmall = 1 << 16;  // Larger ones would bring on an overflow.
    if (form == Form::Quotient && c.bits() > 0 && c.bits() < kSmall && b < kSmall &&
        size_of(a).surely_fits() && (x + c * size_of(a - term)).surely_fits()) {
      return (x + c * size_of(a - term)) / (c * b);
    }
  }
  return std::nullopt;
}

// With every coefficient of the dividend brought into [0, b), equal quotients look alike.
Size by_constant(const Polynomial& dividend, int64_t b) {
  const auto [least, most] = size_of(dividend).bounds();
  if (least > INT64_MIN && most < INT64_MAX &&
      floor_quotient(least, b) == floor_quotient(most, b)) {
    return floor_quotient(least, b);
  }
  const Polynomial whole = dividend.scaled_down(b);
  const Polynomial a = dividend - whole * b;
  if (a.is_constant()) return size_of(whole);
  const std::optional<Size> merged = merged_quotients(a, b);
  return size_of(whole) + (merged ? *merged : compound_atom(Form::Quotient, size_of(a), b));
}

Size by_positive(const Polynomial& dividend, Polynomial b) {
  auto [whole, a] = long_division(dividend, b);
  if (const auto small = small_quotient(a, b)) return size_of(whole + *small);
  // A factor of b is not 0, and may be cancelled. If it is negative, the signs are put right below.
  const Polynomial shared = Term{1, common_factor(a.common_monomial(), b.common_monomial())};
  if (!shared.is_constant()) {
    return size_of(whole) +
           size_of(long_division(a, shared).quotient) / size_of(long_division(b, shared).quotient);
  }
  // Rounding down twice is rounding down once, so this need not divide a's constant term.
  const int64_t common = std::gcd(a.content(), std::gcd(b.content(), b.constant_term()));
  a = a.scaled_down(common);
  b = b.scaled_down(common);
  return size_of(whole) + (b.is_constant() ? by_constant(a, b.constant_term())
                                           : compound_atom(Form::Quotient, size_of(a), size_of(b)));
}

bool has_safe_operands(Size size) {
  const Polynomial polynomial = polynomial_of(size);
  for (const Term& term : polynomial.terms()) {
    for (const AtomId atom : term.monomial.atoms()) {
      const Formula formula = tables()[atom].formula;
      if (!never_wraps(formula.left) || !never_wraps(formula.right)) return false;
    }
  }
  return true;
}

Size quotient(Size a, Size b) {
  const bool is_defined = surely(b != 0);
  if (const auto exact = exact_quotient(a, b); exact && is_defined) return *exact;
  a = resolved(a);
  b = resolved(b);
  if (are_constant(a, b) || is(a, 0) || is(b, 0)) return is(a, 0) || is(b, 0) ? 0 : a / b;
  if (const int sign = surely(b > 0) ? 1 : surely(b < 0) ? -1 : 0; sign != 0) {
    const Size result = by_positive(polynomial_of(a) * sign, polynomial_of(b) * sign);
    // A plan's arithmetic wraps, so the canonical form must not bring in an overflow of its own.
    const bool is_risky = !result.is_known_at_entry() && never_wraps(a) && never_wraps(b) &&
                          !has_safe_operands(result);
    return is_risky ? compound_atom(Form::Quotient, a, b) : result;
  }
  if (const auto exact = exact_quotient(a, b); exact && is_defined) return *exact;
  return compound_atom(Form::Quotient, a, b);
}

Size extreme(Form form, Size a, Size b) {
  if (surely(a <= b)) return form == Form::Min ? a : b;
  if (surely(b <= a)) return form == Form::Min ? b : a;
  a = resolved(a);
  b = resolved(b);
  return a.bits() < b.bits() ? compound_atom(form, a, b) : compound_atom(form, b, a);
}

}  // namespace

bool never_wraps(Size size) {
  if (size.surely_fits()) return true;
  const Form form = formula_of(size).form;
  return form != Form::Sum && form != Form::Product;
}

Size add(Size a, Size b) {
  if (is(a, 0) || is(b, 0)) return is(a, 0) ? b : a;
  return tables().arithmetic.get(Operation::Add, a, b,
                                 [&] { return size_of(polynomial_of(a) + polynomial_of(b)); });
}

Size subtract(Size a, Size b) {
  if (is(b, 0)) return a;
  return tables().arithmetic.get(Operation::Subtract, a, b,
                                 [&] { return size_of(polynomial_of(a) - polynomial_of(b)); });
}

Size multiply(Size a, Size b) {
  if (is(a, 0) || is(b, 1)) return a;
  if (is(b, 0) || is(a, 1)) return b;
  return tables().arithmetic.get(Operation::Multiply, a, b,
                                 [&] { return size_of(polynomial_of(a) * polynomial_of(b)); });
}

Size whole_times(Size a, Size b) {
  if (are_constant(a, b)) return is(b, 0) ? 0 : a.bits() / b.bits();
  return tables().arithmetic.get(Operation::WholeTimes, a, b, [&] {
    return size_of(long_division(polynomial_of(a), polynomial_of(b)).quotient);
  });
}

Size divide(Size a, Size b) {
  if (is(a, 0) || is(b, 1)) return a;
  return tables().conclusions.sizes.get(Operation::Divide, a, b, [&] { return quotient(a, b); });
}

// b / b is 0 for a divisor of 0, and otherwise 1.
Size remainder(Size a, Size b) { return resolved(a * (b / b) - b * (a / b)); }

Size least_of(Size a, Size b) {
  return tables().conclusions.sizes.get(Operation::Min, a, b,
                                        [&] { return extreme(Form::Min, a, b); });
}

Size greatest_of(Size a, Size b) {
  return tables().conclusions.sizes.get(Operation::Max, a, b,
                                        [&] { return extreme(Form::Max, a, b); });
}

}  // namespace symbolic

std::optional<Size> exact_quotient(Size a, Size b) {
  const Size times = symbolic::whole_times(a, b);
  return identical(times * b, a) ? std::optional(times) : std::nullopt;
}

bool identical(std::span<const Size> a, std::span<const Size> b) {
  return std::ranges::equal(a, b, {}, &Size::bits, &Size::bits);
}

bool surely_equal(std::span<const Size> a, std::span<const Size> b) {
  return std::ranges::equal(a, b, [](Size x, Size y) { return surely(x == y); });
}

bool ByBits::operator()(std::span<const Size> a, std::span<const Size> b) const {
  return std::ranges::lexicographical_compare(a, b, {}, &Size::bits, &Size::bits);
}

}  // namespace dy2st::graph
