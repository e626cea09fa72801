// What lies behind a symbolic Size. Code outside src/graph/ needs only size.h.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "graph/size.h"
#include "graph/sizes/interval.h"
#include "graph/sizes/polynomial.h"

namespace dy2st::graph {
namespace symbolic {

// An atom that holds an inner symbol has this bit in its id. So an atom's id is above those of its
// operands, and a polynomial is known at entry if its highest atom is.
constexpr uint32_t kInnerBit = 1U << 31;
constexpr bool is_inner(AtomId atom) { return (static_cast<uint32_t>(atom) & kInnerBit) != 0; }
inline bool has_inner_atom(const Polynomial& p) {
  return !p.terms().empty() && !p.is_constant() && is_inner(p.highest_atom());
}

struct Atom {
  Formula formula;  // A symbol, quotient, minimum or maximum.
  int64_t hint;
  int depth;
  Size size;
};

struct Symbol {
  AtomId atom;
  size_t position;  // Among the entry symbols, or among the inner ones.
  Interval range;
  std::optional<Size> least, most;  // Of an inner one.
};

struct Expression {
  const Polynomial* polynomial;
  int64_t hint;
  std::optional<Formula> formula;  // Once it has been asked for.
};

// Something that is known, filed under an atom.
struct Lemma {
  enum class Claim : uint8_t {
    NotNegative,  // The atom is the polynomial's highest, here and for NotZero.
    NotZero,
    Replaces,  // The atom is a symbol, and equals the polynomial.
  };

  Claim claim;
  AtomId atom;
  Polynomial polynomial;
};

// Remembers the results of operations on two sizes. `operation` tells them apart.
template <class Result>
class Memo {
 public:
  template <class Operation, class Compute>
  Result get(Operation operation, Size a, Size b, Compute compute) {
    const Key key{static_cast<int64_t>(operation), a.bits(), b.bits()};
    if (const auto found = results_.find(key); found != results_.end()) return found->second;
    const Result result = compute();
    results_.emplace(key, result);
    return result;
  }

 private:
  struct Key {
    int64_t operation, a, b;
    bool operator==(const Key&) const = default;
  };
  struct Hash {
    size_t operator()(const Key& key) const {
      return static_cast<size_t>(key.a) * 0x9e3779b1 + static_cast<size_t>(key.b) * 8 +
             key.operation;
    }
  };

  std::unordered_map<Key, Result, Hash> results_;
};

// All that depends on what is known, and is dropped when that changes.
struct Conclusions {
  Memo<Size> sizes;
  Memo<bool> proofs;
  Memo<Interval> bounds;
  std::unordered_map<AtomId, Interval> ranges;
  std::unordered_map<int64_t, Size> resolved;
};

}  // namespace symbolic

struct Symbols::Tables {
  const symbolic::Atom& operator[](symbolic::AtomId id) const {
    return atoms[static_cast<uint32_t>(id) & ~symbolic::kInnerBit];
  }
  symbolic::Expression& expression(Size symbolic);

  // Calls `visit` with each lemma that holds here, the latest first, until it returns true.
  template <class Visit>
  bool any_lemma(Visit visit) const {
    const auto any_of = [&](const std::vector<symbolic::Lemma>& all, size_t first) {
      for (size_t i = all.size(); i-- > first;) {
        if (visit(all[i])) return true;
      }
      return false;
    };
    return any_of(local_lemmas, hidden_lemmas) || any_of(lasting_lemmas, 0);
  }

  std::deque<symbolic::Atom> atoms;
  std::map<std::tuple<Formula::Form, int64_t, int64_t>, Size> compound_atoms;
  std::deque<symbolic::Symbol> symbols;
  size_t entry_count = 0;
  std::deque<symbolic::Expression> expressions;
  std::map<symbolic::Polynomial, Size> sizes;
  symbolic::Memo<Size> arithmetic;

  std::vector<Fact> assumptions;
  std::vector<symbolic::Lemma> lasting_lemmas;  // Guards ensure these.
  std::vector<symbolic::Lemma> local_lemmas;    // These hold from a Check to the end of its scope.
  size_t hidden_lemmas = 0;                     // So many of the local ones are not known for now.
  int freezes = 0;
  symbolic::Conclusions conclusions;
};

namespace symbolic {

// What the Memos tell apart.
// clang-format off
enum class Operation : uint8_t {
  Add, Subtract, Multiply, WholeTimes, Divide, Min, Max, Bound,
};
// clang-format on

// symbols.cpp
Symbols::Tables& tables();  // The current ones.
Polynomial polynomial_of(Size size);
Size size_of(const Polynomial& polynomial);                     // May throw SizeOverflow.
Size compound_atom(Formula::Form form, Size left, Size right);  // Just as it is given.
std::optional<int64_t> at_hints(const Polynomial& polynomial);  // Nothing if it overflows.
std::optional<int64_t> compute(Formula::Form form, int64_t left, int64_t right);  // Likewise.

// arithmetic.cpp
// Whether 64-bit arithmetic gives its true value from those of its atoms.
bool never_wraps(Size size);
// How often `b` goes into `a` term by term: 2*s0 for 128*s0*s1-64 and 64*s1.
Size whole_times(Size a, Size b);

// proofs.cpp
// A polynomial as slope * atom + rest.
Division along(const Polynomial& polynomial, AtomId atom);
// What the atom's definition says is not negative, where the atom is the highest in it.
std::vector<Polynomial> definitions(AtomId atom);
Interval range(AtomId atom);
Polynomial subject_of(const Fact& fact);  // What it says is 0, is not 0, or is not negative.
bool is_not_negative(const Polynomial& polynomial);
// A polynomial that is negative exactly where this one is, without its common factors.
Polynomial reduced(const Polynomial& polynomial);
// Likewise one that is 0 exactly where this one is, and the same for its negation.
Polynomial reduced_equation(const Polynomial& polynomial);

// facts.cpp
// The fact holds from here to the end of the scope. Only one about an inner symbol is noted.
void vouch(Fact fact);
size_t local_lemma_count();
void forget_local_lemmas(size_t kept);

// While it lives, the given sizes count as positive. Nothing may be assumed meanwhile.
class SupposedPositive {
 public:
  explicit SupposedPositive(std::initializer_list<std::span<const Size>> shapes);
  SupposedPositive(const SupposedPositive&) = delete;
  ~SupposedPositive() { forget_local_lemmas(kept_); }

 private:
  SupposedPositive() = default;

  size_t kept_ = local_lemma_count();
};

}  // namespace symbolic
}  // namespace dy2st::graph
