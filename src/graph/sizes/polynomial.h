// Polynomials with integer coefficients, over atoms that are only numbers here.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <vector>

namespace dy2st::graph::symbolic {

enum class AtomId : uint32_t {};

// A product of atoms. They are kept highest first, which makes the order of monomials lexical.
class Monomial {
 public:
  static constexpr size_t kMostAtoms = 11;

  Monomial() = default;
  explicit Monomial(std::span<const AtomId> atoms) : count_(atoms.size()) {
    std::ranges::copy(atoms, atoms_.begin());
  }

  std::span<const AtomId> atoms() const { return {atoms_.data(), count_}; }
  bool is_one() const { return count_ == 0; }
  bool is_multiple_of(const Monomial& other) const;

  friend Monomial operator*(const Monomial& a, const Monomial& b);  // The product must have room.
  friend Monomial operator/(const Monomial& a, const Monomial& b);
  friend Monomial common_factor(const Monomial& a, const Monomial& b);
  friend std::strong_ordering operator<=>(const Monomial& a, const Monomial& b);
  bool operator==(const Monomial&) const = default;

 private:
  std::array<AtomId, kMostAtoms> atoms_{};
  uint32_t count_ = 0;
};

struct Term {
  int64_t coefficient;
  Monomial monomial;

  auto operator<=>(const Term&) const = default;
};

// One that grows too large is marked as overflowed, and so is whatever is computed from it.
class Polynomial {
 public:
  Polynomial(int64_t constant = 0) : Polynomial(Term{constant}) {}
  Polynomial(const Term& term);
  explicit Polynomial(AtomId atom) : Polynomial(Term{1, Monomial({&atom, 1})}) {}
  explicit Polynomial(std::span<const Term> ordered) : terms_(ordered.begin(), ordered.end()) {}

  // Highest monomial first, so a constant comes last. No coefficient is 0.
  std::span<const Term> terms() const { return terms_; }
  bool has_overflowed() const { return has_overflowed_; }
  bool is_zero() const { return terms_.empty() && !has_overflowed_; }
  bool is_constant() const { return terms_.empty() ? is_zero() : terms_[0].monomial.is_one(); }
  int64_t constant_term() const;
  AtomId highest_atom() const { return terms_[0].monomial.atoms()[0]; }

  // The greatest common divisor of the coefficients, the constant term's aside. 0 if none is left.
  int64_t content() const;
  Monomial common_monomial() const;  // The greatest that divides every term.
  // With every coefficient divided by a positive number and rounded down.
  Polynomial scaled_down(int64_t divisor) const;

  friend Polynomial operator+(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator*(const Polynomial& a, const Polynomial& b);
  auto operator<=>(const Polynomial&) const = default;

 private:
  static Polynomial overflowed();

  std::vector<Term> terms_;
  bool has_overflowed_ = false;
};

inline Polynomial operator-(const Polynomial& a) { return a * -1; }
inline Polynomial operator-(const Polynomial& a, const Polynomial& b) { return a + -b; }

// The dividend is quotient * divisor + rest.
struct Division {
  Polynomial quotient, rest;
};
// Long division, in which coefficients round toward zero.
Division long_division(const Polynomial& dividend, const Polynomial& divisor);

}  // namespace dy2st::graph::symbolic
