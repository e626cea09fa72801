// Bounds a polynomial from below by eliminating its atoms, highest first. Each step takes away a
// multiple of something that is not negative: an atom's bound, its definition, or a lemma.
#include "graph/sizes/tables.h"

namespace dy2st::graph {
namespace symbolic {
namespace {

using Form = Formula::Form;
using Claim = Lemma::Claim;

constexpr int kProofSteps = 120, kBoundSteps = 24;

int64_t ceiling(int64_t lower_end, int64_t divisor) {
  return lower_end == -kFar ? -kFar : -floor_quotient(-lower_end, divisor);
}

Interval plain_range(const Polynomial& polynomial) {
  if (polynomial.has_overflowed()) return {};
  Interval sum{0, 0};
  for (const auto& [coefficient, monomial] : polynomial.terms()) {
    Interval product{coefficient, coefficient};
    for (const AtomId atom : monomial.atoms()) product = product * range(atom);
    sum = sum + product;
  }
  return sum;
}

class Search {
 public:
  // A proof needs nothing less than its goal. Otherwise the best bound is wanted.
  explicit Search(bool is_proof)
      : is_proof_(is_proof), steps_(is_proof ? kProofSteps : kBoundSteps) {}

  // A lower bound. It stops at the first that reaches `goal`.
  int64_t least(const Polynomial& p, int64_t goal) {
    int64_t best = plain_range(p).least;
    if (best >= goal || p.terms().empty() || p.is_constant()) return best;
    if (const auto value = has_inner_atom(p) ? std::nullopt : at_hints(p)) {
      if (*value < goal && is_proof_) return best;  // The hints are a counterexample.
      goal = std::min(goal, *value);
    }
    if (best >= goal || --steps_ < 0) return best;

    const AtomId atom = p.highest_atom();
    const auto reaches_goal = [&](int64_t bound) { return (best = std::max(best, bound)) >= goal; };
    const auto [slope, rest] = along(p, atom);
    const auto with = [&, &slope = slope, &rest = rest](const Polynomial& value) {
      return least(slope * value + rest, goal);
    };
    if (const int sign = sign_of(slope, 0); sign != 0) {
      const int64_t end = sign > 0 ? range(atom).least : range(atom).most;
      for (const Polynomial& known : known_of(atom)) {
        if (reaches_goal(using_known(p, sign, known, goal))) return best;
      }
      if (std::abs(end) != kFar && reaches_goal(with(end))) return best;
    }
    const Formula formula = tables()[atom].formula;
    if (formula.form == Form::Min || formula.form == Form::Max) {
      const int64_t first = with(polynomial_of(resolved(formula.left)));
      if (first > best) reaches_goal(std::min(first, with(polynomial_of(resolved(formula.right)))));
    }
    return best;
  }

 private:
  // 1 or -1 if the polynomial times that is at least `margin`, and else 0.
  int sign_of(const Polynomial& p, int64_t margin) {
    if (p.is_constant()) return p.constant_term() > 0 ? 1 : -1;
    return least(p, margin) >= margin ? 1 : least(-p, margin) >= margin ? -1 : 0;
  }

  static std::vector<Polynomial> known_of(AtomId atom) {
    constexpr size_t kMost = 12;
    std::vector<Polynomial> known = definitions(atom);
    tables().any_lemma([&](const Lemma& lemma) {
      if (lemma.atom != atom || lemma.claim != Claim::NotNegative) return false;
      const auto [slope, rest] = along(lemma.polynomial, atom);
      // Otherwise the atom's range has it.
      if (!slope.is_constant() || !rest.is_constant()) known.push_back(lemma.polynomial);
      return known.size() >= kMost;
    });
    return known;
  }

  // `sign` is that of p's slope along its highest atom.
  int64_t using_known(const Polynomial& p, int sign, const Polynomial& known, int64_t goal) {
    const AtomId atom = p.highest_atom();
    const Polynomial slope = along(p, atom).quotient, its_slope = along(known, atom).quotient;
    if (its_slope.terms().empty() || sign_of(its_slope, 1) != sign) return -kFar;
    if (const auto [times, rest] = long_division(slope, its_slope); rest.is_zero()) {
      return least(p - known * times, goal);
    }
    const Polynomial scale = its_slope * sign;
    const Polynomial scaled = p * scale - known * (slope * sign);
    if (!scale.is_constant()) return least(scaled + scale, 1) >= 1 ? 0 : -kFar;
    const int64_t factor = scale.constant_term();
    return ceiling(least(scaled, saturated((__int128{goal} - 1) * factor + 1)), factor);
  }

  bool is_proof_;
  int steps_;
};

Interval bounds_of(Size size) {
  if (size.is_constant()) return {size.bits(), size.bits()};
  return tables().conclusions.bounds.get(Operation::Bound, size, 0, [&] {
    const Polynomial p = polynomial_of(resolved(size));
    return Interval{Search(false).least(p, kFar), -Search(false).least(-p, kFar)};
  });
}

Interval quotient_range(Interval a, Interval b) {
  if (b.least >= 0) {  // A divisor of 0 gives 0.
    const int64_t small = std::max<int64_t>(b.least, 1), large = std::max<int64_t>(b.most, 1);
    const bool may_vanish = b.least == 0 || b.most == kFar;
    const int64_t least = a.least == -kFar ? -kFar
                          : a.least < 0    ? floor_quotient(a.least, small)
                          : may_vanish     ? 0
                                           : a.least / large;
    const int64_t most = a.most == kFar ? kFar
                         : a.most >= 0  ? a.most / small
                         : may_vanish   ? 0
                                        : floor_quotient(a.most, large);
    return {least, most};
  }
  const int64_t magnitude = std::max(-a.least, a.most);
  return {-magnitude, magnitude};
}

Interval defined_range(const Formula& formula) {
  if (formula.form == Form::Symbol) {
    const Symbol& symbol = tables().symbols[index(formula.symbol)];
    return intersection(symbol.range, {symbol.least ? bounds_of(*symbol.least).least : -kFar,
                                       symbol.most ? bounds_of(*symbol.most).most : kFar});
  }
  const Interval a = bounds_of(formula.left), b = bounds_of(formula.right);
  if (formula.form == Form::Min) return {std::min(a.least, b.least), std::min(a.most, b.most)};
  if (formula.form == Form::Max) return {std::max(a.least, b.least), std::max(a.most, b.most)};
  return quotient_range(a, b);
}

Polynomial without_positive_factors(Polynomial p) {
  const Monomial common = p.common_monomial();
  for (const AtomId atom : common.atoms()) {
    if (range(atom).least > 0) p = along(p, atom).quotient;
  }
  return p;
}

bool is_not_zero(const Polynomial& difference) {
  const Polynomial p = reduced_equation(difference);
  if (p.is_constant()) return !p.is_zero();
  return tables().any_lemma([&](const Lemma& lemma) {
    return lemma.claim == Claim::NotZero && lemma.polynomial == p;
  }) || is_not_negative(p - 1) ||
         is_not_negative(-p - 1);
}

}  // namespace

Division along(const Polynomial& polynomial, AtomId atom) {
  return long_division(polynomial, Polynomial(atom));
}

std::vector<Polynomial> definitions(AtomId atom) {
  const auto [form, id, left, right] = tables()[atom].formula;
  const Polynomial x(atom);
  const auto of = [](Size size) { return polynomial_of(resolved(size)); };
  std::vector<Polynomial> known;
  if (form == Form::Symbol) {
    const Symbol& symbol = tables().symbols[index(id)];
    if (symbol.least && !symbol.least->is_constant()) known.push_back(x - of(*symbol.least));
    if (symbol.most && !symbol.most->is_constant()) known.push_back(of(*symbol.most) - x);
  } else if (form == Form::Min) {
    known = {of(left) - x, of(right) - x};
  } else if (form == Form::Max) {
    known = {x - of(left), x - of(right)};
  } else if (bounds_of(right).least > 0) {
    const Polynomial remainder = of(left) - of(right) * x;
    known = {remainder, of(right) - 1 - remainder};
  }
  return known;
}

Interval range(AtomId atom) {
  std::unordered_map<AtomId, Interval>& ranges = tables().conclusions.ranges;
  // Until it is worked out it is unbounded, which ends any circular reasoning.
  if (const auto [place, is_new] = ranges.try_emplace(atom); !is_new) return place->second;
  Interval result = ranges[atom] = defined_range(tables()[atom].formula);
  tables().any_lemma([&](const Lemma& lemma) {
    if (lemma.atom != atom || lemma.claim != Claim::NotNegative) return false;
    const auto [slope, rest] = along(lemma.polynomial, atom);
    if (!slope.is_constant() || slope.is_zero()) return false;
    const Interval signed_range{ceiling(-plain_range(rest).most, std::abs(slope.constant_term()))};
    result = intersection(result, slope.constant_term() > 0 ? signed_range : -signed_range);
    return false;
  });
  return ranges[atom] = result;
}

Polynomial reduced(const Polynomial& polynomial) {
  const Polynomial p = without_positive_factors(polynomial);
  return p.content() > 1 ? p.scaled_down(p.content()) : p;
}

Polynomial reduced_equation(const Polynomial& polynomial) {
  Polynomial p = without_positive_factors(polynomial);
  const int64_t content = p.content();
  if (content == 0) return p;
  if (p.constant_term() % content != 0) return 1;
  return p.scaled_down(content) * (p.terms()[0].coefficient > 0 ? 1 : -1);
}

bool is_not_negative(const Polynomial& polynomial) {
  if (plain_range(polynomial).least >= 0) return true;
  const Polynomial p = reduced(polynomial);
  if (p.terms().empty() || p.is_constant()) return p.is_constant() && p.constant_term() >= 0;
  const auto is_as_strong = [&](const Lemma& lemma) {
    if (lemma.atom != p.highest_atom() || lemma.claim != Claim::NotNegative) return false;
    const Polynomial slack = p - lemma.polynomial;
    return slack.is_constant() && slack.constant_term() >= 0;
  };
  return tables().any_lemma(is_as_strong) || Search(true).least(p, 0) >= 0;
}

Polynomial subject_of(const Fact& fact) {
  const Polynomial gap = polynomial_of(resolved(fact.right)) - polynomial_of(resolved(fact.left));
  return fact.relation == Fact::Relation::Less ? gap - 1 : gap;
}

bool prove(const Fact& fact) {
  using Relation = Fact::Relation;
  if (identical(fact.left, fact.right)) return Fact::holds(fact.relation, 0, 0);
  return tables().conclusions.proofs.get(fact.relation, fact.left, fact.right, [&] {
    const Polynomial p = subject_of(fact);
    if (fact.relation == Relation::Unequal) return is_not_zero(p);
    return is_not_negative(p) && (fact.relation != Relation::Equal || is_not_negative(-p));
  });
}

}  // namespace symbolic

Size::Bounds Size::symbolic_bounds() const {
  const auto [least, most] = symbolic::bounds_of(*this);
  return {least == -symbolic::kFar ? INT64_MIN : least, most};
}

}  // namespace dy2st::graph
