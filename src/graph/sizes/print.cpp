#include <ostream>

#include "graph/sizes/tables.h"

namespace dy2st::graph {
namespace {

using namespace symbolic;
using Form = Formula::Form;

// Atoms share their operands, so the whole text of a deep one could be exponentially long.
constexpr int kDeepestShown = 6;

std::string print_size(Size size, int depth);

std::string print_atom(AtomId atom, int depth) {
  const auto [form, symbol, left, right] = tables()[atom].formula;
  if (form == Form::Symbol) {
    return (is_inner(atom) ? "n" : "s") + std::to_string(tables().symbols[index(symbol)].position);
  }
  if (depth >= kDeepestShown) return "(...)";
  const auto operand = [&, form = form](Size size) {
    const std::string text = print_size(size, depth + 1);
    const bool is_bare = form != Form::Quotient || size.is_constant() ||
                         formula_of(size).form >= Form::Quotient ||
                         formula_of(size).form == Form::Symbol;
    return is_bare ? text : "(" + text + ")";
  };
  if (form == Form::Quotient) return "(" + operand(left) + "/" + operand(right) + ")";
  return (form == Form::Min ? "min(" : "max(") + operand(left) + "," + operand(right) + ")";
}

// Earlier atoms come first, and the constant last.
std::string print_size(Size size, int depth) {
  if (size.is_constant()) return std::to_string(size.bits());
  const Polynomial polynomial = polynomial_of(size);
  std::vector<Term> terms(polynomial.terms().rbegin(), polynomial.terms().rend());
  if (terms[0].monomial.is_one()) std::rotate(terms.begin(), terms.begin() + 1, terms.end());
  std::string text;
  for (const auto& [coefficient, monomial] : terms) {
    text += coefficient < 0 ? "-" : text.empty() ? "" : "+";
    std::string factors;
    if (std::abs(coefficient) != 1 || monomial.is_one()) {
      factors = std::to_string(std::abs(coefficient));
    }
    for (size_t i = monomial.atoms().size(); i-- > 0;) {
      factors += (factors.empty() ? "" : "*") + print_atom(monomial.atoms()[i], depth);
    }
    text += factors;
  }
  return text;
}

}  // namespace

std::string print(Size size) { return print_size(size, 0); }

std::string print(Fact fact) {
  constexpr const char* kSigns[] = {" == ", " != ", " < ", " <= "};
  return print(fact.left) + kSigns[static_cast<size_t>(fact.relation)] + print(fact.right);
}

std::ostream& operator<<(std::ostream& out, Size size) { return out << print(size); }

}  // namespace dy2st::graph
