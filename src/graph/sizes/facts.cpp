// Makes assumptions, and learns from them.
#include "graph/rules.h"
#include "graph/sizes/tables.h"

namespace dy2st::graph {
namespace symbolic {
namespace {

using Form = Formula::Form;
using Claim = Lemma::Claim;
using Relation = Fact::Relation;

// How far a fact is combined with others as it is learned. A proof goes only from high atoms to
// low ones, so s0 <= s1 and s1 <= 512 have to leave s0 <= 512 behind.
constexpr int kConsequences = 3;

// Where a fact comes from.
enum class Source : uint8_t { Guard, Check, Supposition };

bool mentions(const Polynomial& polynomial, AtomId symbol) {
  const Symbols::Tables& in = tables();
  bool found = false;
  for (const Term& term : polynomial.terms()) {
    for (const AtomId atom : term.monomial.atoms()) {
      for_each_symbol(in[atom].size,
                      [&](SymbolId id) { found |= id == in[symbol].formula.symbol; });
    }
  }
  return found;
}

Size resolved_atom(AtomId id) {
  const Atom& atom = tables()[id];
  const auto [form, symbol, left, right] = atom.formula;
  if (form == Form::Quotient) return resolved(left) / resolved(right);
  if (form == Form::Min) return min(resolved(left), resolved(right));
  if (form == Form::Max) return max(resolved(left), resolved(right));
  std::optional<Size> replacement;
  tables().any_lemma([&](const Lemma& lemma) {
    if (lemma.atom == id && lemma.claim == Claim::Replaces) replacement = size_of(lemma.polynomial);
    return replacement.has_value();
  });
  return replacement ? resolved(*replacement) : atom.size;
}

Polynomial substituted(const Polynomial& polynomial) {
  Polynomial sum;
  for (const auto& [coefficient, monomial] : polynomial.terms()) {
    Polynomial product = coefficient;
    for (const AtomId atom : monomial.atoms()) {
      product = product * polynomial_of(resolved(tables()[atom].size));
    }
    sum = sum + product;
  }
  return polynomial.has_overflowed() ? polynomial : sum;
}

class Learner {
 public:
  explicit Learner(Source source) : source_(source) {}

  void learn(const Fact& fact) const {
    switch (fact.relation) {
      case Relation::Equal: return zero(subject_of(fact));
      case Relation::Unequal: return not_zero(subject_of(fact));
      default: return not_negative(subject_of(fact), kConsequences);
    }
  }

 private:
  // What a Check implies of the entry symbols is left out: the host uses sizes that are known at
  // entry before any Check has run.
  bool is_worth_keeping(const Polynomial& p) const {
    if (p.terms().empty() || p.is_constant()) return false;
    return source_ == Source::Supposition || has_inner_atom(p) == (source_ == Source::Check);
  }

  void keep(Lemma lemma) const {
    Symbols::Tables& in = tables();
    (source_ == Source::Guard ? in.lasting_lemmas : in.local_lemmas).push_back(std::move(lemma));
    in.conclusions = {};
  }

  // What the atom's range, its definition and the latest lemmas say is not negative.
  static std::vector<Polynomial> all_known_of(AtomId atom) {
    constexpr size_t kMost = 8;
    std::vector<Polynomial> known = definitions(atom);
    const auto [least, most] = range(atom);
    if (least != -kFar) known.push_back(Polynomial(atom) - least);
    if (most != kFar) known.push_back(most - Polynomial(atom));
    tables().any_lemma([&](const Lemma& lemma) {
      if (lemma.atom == atom && lemma.claim == Claim::NotNegative)
        known.push_back(lemma.polynomial);
      return known.size() >= kMost;
    });
    return known;
  }

  // What follows from p, with its highest atom eliminated.
  static std::vector<Polynomial> consequences(const Polynomial& p) {
    const AtomId atom = p.highest_atom();
    const auto [slope, rest] = along(p, atom);
    std::vector<Polynomial> found;
    if (!slope.is_constant()) return found;
    const int sign = slope.constant_term() > 0 ? 1 : -1;
    for (const Polynomial& known : all_known_of(atom)) {
      const Polynomial opposite = along(known, atom).quotient * -sign;
      if (opposite.is_constant() && opposite.constant_term() > 0) {
        found.push_back(p * opposite + known * (slope * sign));
      }
    }
    // A minimum or maximum is one of its operands, so it is the other if one will not do.
    const Formula formula = tables()[atom].formula;
    if (formula.form == Form::Min || formula.form == Form::Max) {
      const Polynomial first = slope * polynomial_of(resolved(formula.left)) + rest;
      const Polynomial second = slope * polynomial_of(resolved(formula.right)) + rest;
      if (is_not_negative(-first - 1)) found.push_back(second);
      if (is_not_negative(-second - 1)) found.push_back(first);
    }
    return found;
  }

  void not_negative(const Polynomial& given, int depth) const {
    const Polynomial p = reduced(given);
    if (!is_worth_keeping(p) || is_not_negative(p)) return;
    if (is_not_negative(-p) && replace_a_symbol(reduced_equation(p))) return;
    const std::vector<Polynomial> more = depth > 0 ? consequences(p) : std::vector<Polynomial>();
    keep({Claim::NotNegative, p.highest_atom(), p});
    for (const Polynomial& next : more) not_negative(substituted(next), depth - 1);
  }

  void not_zero(const Polynomial& given) const {
    const Polynomial p = reduced_equation(given);
    if (!is_worth_keeping(p)) return;
    keep({Claim::NotZero, p.highest_atom(), p});
    if (is_not_negative(p)) {
      not_negative(p - 1, kConsequences);
    } else if (is_not_negative(-p)) {
      not_negative(-p - 1, kConsequences);
    }
  }

  void zero(const Polynomial& given) const {
    const Polynomial p = reduced_equation(given);
    if (!is_worth_keeping(p) || replace_a_symbol(p)) return;
    not_negative(p, kConsequences);
    not_negative(substituted(-p), kConsequences);
  }

  // Solves p == 0 for its latest symbol that allows it, and restates what is known of that symbol.
  bool replace_a_symbol(const Polynomial& p) const {
    if (source_ == Source::Supposition) return false;
    for (const Term& term : p.terms()) {
      if (std::abs(term.coefficient) != 1 || term.monomial.atoms().size() != 1) continue;
      const AtomId atom = term.monomial.atoms()[0];
      const Polynomial value = (p - term) * -term.coefficient;
      if (tables()[atom].formula.form != Form::Symbol || is_inner(atom) != has_inner_atom(p) ||
          !identical(resolved(tables()[atom].size), tables()[atom].size) || mentions(value, atom)) {
        continue;
      }
      std::vector<Lemma> affected;
      for (Polynomial& known : all_known_of(atom)) {
        affected.push_back({Claim::NotNegative, atom, std::move(known)});
      }
      tables().any_lemma([&](const Lemma& lemma) {
        if (lemma.claim != Claim::Replaces && mentions(lemma.polynomial, atom)) {
          affected.push_back(lemma);
        }
        return false;
      });
      keep({Claim::Replaces, atom, polynomial_of(size_of(value))});
      for (const Lemma& lemma : affected) restate(lemma);
      return true;
    }
    return false;
  }

  void restate(const Lemma& lemma) const {
    const Polynomial p = substituted(lemma.polynomial);
    const Learner learner(has_inner_atom(lemma.polynomial) ? Source::Check : source_);
    lemma.claim == Claim::NotZero ? learner.not_zero(p) : learner.not_negative(p, 1);
  }

  Source source_;
};

bool is_known_at_entry(const Fact& fact) {
  return fact.left.is_known_at_entry() && fact.right.is_known_at_entry();
}

// A Check whose arithmetic wrapped could pass for an absurd value, and let a kernel read anywhere.
void keep_from_wrapping(Size size) {
  constexpr int64_t kLimit = int64_t{1} << 31;
  for_each_symbol(size, [&](SymbolId id) {
    const AtomId atom = tables().symbols[index(id)].atom;
    if (!is_inner(atom) || never_wraps(size)) return;
    expect(tables()[atom].size <= kLimit);
    expect(tables()[atom].size >= -kLimit);
  });
}

void assume(const Fact& fact) {
  Symbols& symbols = *Symbols::current();
  Symbols::Tables& in = symbols.tables();
  if (in.freezes > 0) throw InternalError("it is too late to assume " + print(fact));
  if (!is_known_at_entry(fact)) {
    if (!symbols.check_in_plan) throw InternalError("nothing can check " + print(fact));
    keep_from_wrapping(fact.left);
    keep_from_wrapping(fact.right);
    symbols.check_in_plan(fact);
    return Learner(Source::Check).learn(fact);
  }
  const auto is_the_same = [&](const Fact& other) {
    return other.relation == fact.relation && identical(other.left, fact.left) &&
           identical(other.right, fact.right);
  };
  if (std::ranges::none_of(in.assumptions, is_the_same)) in.assumptions.push_back(fact);
  Learner(Source::Guard).learn(fact);
}

// Where the inner symbols cancel, as in n0+s0 == n0+s1, a guard can do the work of a Check.
Fact simplified(const Fact& given) {
  const Fact fact{given.relation, resolved(given.left), resolved(given.right)};
  if (is_known_at_entry(fact)) return fact;
  const bool is_order = fact.relation == Relation::Less || fact.relation == Relation::AtMost;
  const Polynomial p = is_order ? reduced(subject_of(fact)) : reduced_equation(subject_of(fact));
  if (has_inner_atom(p) || !at_hints(p)) return fact;
  return {is_order ? Relation::AtMost : fact.relation, 0, size_of(p)};
}

void pin_symbols(Size size) {
  for_each_symbol(size, [](SymbolId id) {
    const Size symbol = tables()[tables().symbols[index(id)].atom].size;
    if (!surely(symbol == symbol.hint())) assume(symbol == symbol.hint());
  });
}

bool settle(Fact fact, bool is_expected) {
  // Each assumption slows every later proof. So many come from a loop that is unrolled on a symbol,
  // which serves few other values anyway.
  constexpr size_t kMostAssumptions = 64;
  if (surely(fact)) return true;
  if (surely(negated(fact))) return false;
  fact = simplified(fact);
  if (is_known_at_entry(fact) && tables().assumptions.size() >= kMostAssumptions) {
    pin_symbols(fact.left);
    pin_symbols(fact.right);
    return fact.at_hints();
  }
  const bool answer = (is_expected && !is_known_at_entry(fact)) || fact.at_hints();
  assume(answer ? fact : negated(fact));
  return answer;
}

}  // namespace

bool decide(const Fact& fact) { return settle(fact, false); }

void vouch(Fact fact) {
  if (!surely(fact) && possibly(fact)) Learner(Source::Check).learn(fact);
}

size_t local_lemma_count() { return Symbols::current() ? tables().local_lemmas.size() : 0; }

void forget_local_lemmas(size_t kept) {
  if (local_lemma_count() <= kept) return;
  Symbols::Tables& in = Symbols::current()->tables();
  in.local_lemmas.resize(kept);
  in.conclusions = {};
}

// Delegating makes the destructor run even if this throws.
SupposedPositive::SupposedPositive(std::initializer_list<std::span<const Size>> shapes)
    : SupposedPositive() {
  for (const std::span<const Size> shape : shapes) {
    for (const Size size : shape) {
      if (!surely(size > 0) && possibly(size > 0)) Learner(Source::Supposition).learn(size > 0);
    }
  }
}

}  // namespace symbolic

using namespace symbolic;

Size resolved(Size size) {
  if (size.is_constant()) return size;
  Symbols::Tables& in = tables();
  if (in.lasting_lemmas.empty() && in.local_lemmas.empty()) return size;
  // Until it is worked out it stands for itself, which ends any circular reasoning.
  const auto [place, is_new] = in.conclusions.resolved.try_emplace(size.bits(), size);
  Size& result = place->second;
  if (!is_new) return result;
  const Polynomial& p = *in.expression(size).polynomial;
  try {
    const AtomId atom = p.highest_atom();
    return result = identical(in[atom].size, size) ? resolved_atom(atom) : size_of(substituted(p));
  } catch (const SizeOverflow&) {
    return size;
  }
}

bool expect(Fact fact) { return settle(fact, true); }

int64_t Size::symbolic_pin() const {
  const Size size = resolved(*this);
  if (const auto [least, most] = size.bounds(); least == most && size.surely_fits()) return least;
  if (!size.is_known_at_entry()) throw Undecided{};
  decide(size == size.hint());
  return size.hint();
}

}  // namespace dy2st::graph
