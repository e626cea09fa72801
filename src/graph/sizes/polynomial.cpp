#include "graph/sizes/polynomial.h"

#include <functional>
#include <numeric>

#include "graph/size.h"

namespace dy2st::graph::symbolic {
namespace {

constexpr size_t kMostTerms = 128;

// `combine` is one of the standard algorithms on sorted ranges.
template <class Combine>
Monomial combined(const Monomial& a, const Monomial& b, Combine combine) {
  std::array<AtomId, Monomial::kMostAtoms> atoms{};
  return Monomial(
      {atoms.data(), combine(a.atoms(), b.atoms(), atoms.data(), std::greater<>()).out});
}

}  // namespace

bool Monomial::is_multiple_of(const Monomial& other) const {
  return std::ranges::includes(atoms(), other.atoms(), std::greater<>());
}

Monomial operator*(const Monomial& a, const Monomial& b) {
  return b.is_one() ? a : combined(a, b, std::ranges::merge);
}

Monomial operator/(const Monomial& a, const Monomial& b) {
  return combined(a, b, std::ranges::set_difference);
}

Monomial common_factor(const Monomial& a, const Monomial& b) {
  return combined(a, b, std::ranges::set_intersection);
}

std::strong_ordering operator<=>(const Monomial& a, const Monomial& b) {
  for (size_t i = 0; i < a.count_ && i < b.count_; ++i) {
    if (a.atoms_[i] != b.atoms_[i]) return a.atoms_[i] <=> b.atoms_[i];
  }
  return a.count_ <=> b.count_;
}

// INT64_MIN counts as an overflow, so that every coefficient can be negated.
Polynomial::Polynomial(const Term& term) : has_overflowed_(term.coefficient == INT64_MIN) {
  if (term.coefficient != 0 && !has_overflowed_) terms_.push_back(term);
}

Polynomial Polynomial::overflowed() { return INT64_MIN; }

int64_t Polynomial::constant_term() const {
  return !terms_.empty() && terms_.back().monomial.is_one() ? terms_.back().coefficient : 0;
}

int64_t Polynomial::content() const {
  int64_t divisor = 0;
  for (const auto& [coefficient, monomial] : terms_) {
    if (!monomial.is_one()) divisor = std::gcd(divisor, coefficient);
  }
  return divisor;
}

Monomial Polynomial::common_monomial() const {
  Monomial common = terms_.empty() ? Monomial() : terms_.back().monomial;
  for (const Term& term : terms_) common = common_factor(common, term.monomial);
  return common;
}

Polynomial Polynomial::scaled_down(int64_t divisor) const {
  Polynomial result = *this;
  for (Term& term : result.terms_) term.coefficient = floor_quotient(term.coefficient, divisor);
  std::erase_if(result.terms_, [](const Term& term) { return term.coefficient == 0; });
  return result;
}

Polynomial operator+(const Polynomial& a, const Polynomial& b) {
  if (a.has_overflowed_ || b.has_overflowed_) return Polynomial::overflowed();
  Polynomial sum;
  sum.terms_.reserve(a.terms_.size() + b.terms_.size());
  auto i = a.terms_.begin(), j = b.terms_.begin();
  while (i != a.terms_.end() && j != b.terms_.end()) {
    if (const auto order = i->monomial <=> j->monomial; order != 0) {
      sum.terms_.push_back(order > 0 ? *i++ : *j++);
      continue;
    }
    Term term = *i++;
    if (__builtin_add_overflow(term.coefficient, j++->coefficient, &term.coefficient) ||
        term.coefficient == INT64_MIN) {
      return Polynomial::overflowed();
    }
    if (term.coefficient != 0) sum.terms_.push_back(term);
  }
  sum.terms_.insert(sum.terms_.end(), i, a.terms_.end());
  sum.terms_.insert(sum.terms_.end(), j, b.terms_.end());
  if (sum.terms_.size() > kMostTerms) return Polynomial::overflowed();
  return sum;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  if (a.has_overflowed_ || b.has_overflowed_) return Polynomial::overflowed();
  Polynomial product;
  for (const Term& factor : b.terms_) {
    Polynomial part = a;  // Multiplying by one term keeps the order.
    for (Term& term : part.terms_) {
      if (__builtin_mul_overflow(term.coefficient, factor.coefficient, &term.coefficient) ||
          term.coefficient == INT64_MIN ||
          term.monomial.atoms().size() + factor.monomial.atoms().size() > Monomial::kMostAtoms) {
        return Polynomial::overflowed();
      }
      term.monomial = term.monomial * factor.monomial;
    }
    product = product.is_zero() ? std::move(part) : product + part;
  }
  return product;
}

Division long_division(const Polynomial& dividend, const Polynomial& divisor) {
  Division result{0, dividend};
  if (divisor.terms().empty()) return result;
  const Term& leading = divisor.terms()[0];
  // Taking away a multiple of the divisor changes no term before the one that it is aimed at.
  for (size_t i = 0; i < result.rest.terms().size();) {
    const Term term = result.rest.terms()[i];
    const int64_t times = term.coefficient / leading.coefficient;
    if (times == 0 || !term.monomial.is_multiple_of(leading.monomial)) {
      ++i;
      continue;
    }
    const Polynomial step = Term{times, term.monomial / leading.monomial};
    result = {result.quotient + step, result.rest - step * divisor};
    if (result.quotient.has_overflowed() || result.rest.has_overflowed()) return {0, dividend};
  }
  return result;
}

}  // namespace dy2st::graph::symbolic
