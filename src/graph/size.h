// Sizes, strides and offsets, which may be symbolic.
//
// A symbolic size is a polynomial over symbols, and over quotients, minima and maxima of such
// polynomials. It is kept in one canonical form, so that (s + 1) * 64 / 64 - 1 is s itself.
//
// Every symbol has a hint: its value in the call that is being recorded, or a guess. Code may treat
// a Size as the integer that it is, because a comparison that is not provable goes by the hints and
// is noted as an assumption. That is always right, but each assumption narrows what the compiled
// code serves. So a fold or a choice of schedule asks `surely`, or looks at `hint`.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

namespace dy2st::graph {

enum class SymbolId : uint32_t {};
constexpr size_t index(SymbolId id) { return static_cast<size_t>(id); }

// Thrown where an integer is needed, but only the running plan will know it.
struct Undecided {};
// Thrown for a constant or a coefficient that is below Size::kLeast or does not fit in 64 bits.
struct SizeOverflow : Undecided {};

class Size {
 public:
  static constexpr int64_t kLeast = -(int64_t{1} << 62);  // Lower words name expressions.

  constexpr Size() = default;
  template <std::integral Integer>
  constexpr Size(Integer constant) : bits_(static_cast<int64_t>(constant)) {
    if (bits_ < kLeast) throw SizeOverflow{};
  }

  // Equal for sizes of one canonical form. For attribute lists, hashes and keys.
  constexpr int64_t bits() const { return bits_; }
  static constexpr Size from_bits(int64_t bits) {
    Size size;
    size.bits_ = bits;
    return size;
  }

  constexpr bool is_constant() const { return bits_ >= kLeast; }
  // Whether it depends on no inner symbol, so that it is known before the plan runs.
  bool is_known_at_entry() const { return is_constant() || !has_inner_symbol(); }

  // For estimates only: nothing is assumed.
  int64_t hint() const { return is_constant() ? bits_ : symbolic_hint(); }
  // Assumes that it keeps its present value. Throws Undecided unless it is known at entry.
  int64_t pin() const { return is_constant() ? bits_ : symbolic_pin(); }

  // What it is sure to lie within, both ends included. They saturate at the ends of int64_t.
  struct Bounds {
    int64_t least, most;
  };
  Bounds bounds() const { return is_constant() ? Bounds{bits_, bits_} : symbolic_bounds(); }
  // Whether it is sure to lie strictly between the ends of int64_t.
  bool surely_fits() const {
    const auto [least, most] = bounds();
    return is_constant() || (least > INT64_MIN && most < INT64_MAX);
  }

 private:
  bool has_inner_symbol() const;
  Bounds symbolic_bounds() const;
  int64_t symbolic_hint() const;
  int64_t symbolic_pin() const;

  int64_t bits_ = 0;
};

// Whether they have one canonical form. Assumes nothing, unlike comparing two Shapes with ==.
constexpr bool identical(Size a, Size b) { return a.bits() == b.bits(); }
bool identical(std::span<const Size> a, std::span<const Size> b);

// Orders sizes, or lists of them, as the keys of a map. Assumes nothing.
struct ByBits {
  bool operator()(Size a, Size b) const { return a.bits() < b.bits(); }
  bool operator()(std::span<const Size> a, std::span<const Size> b) const;
};

struct Fact;

// What the inline functions below do when an operand is not constant.
namespace symbolic {
Size add(Size a, Size b);
Size subtract(Size a, Size b);
Size multiply(Size a, Size b);
Size divide(Size a, Size b);
Size remainder(Size a, Size b);
Size least_of(Size a, Size b);
Size greatest_of(Size a, Size b);
bool decide(const Fact& fact);
bool prove(const Fact& fact);
}  // namespace symbolic

constexpr bool are_constant(Size a, Size b) { return a.is_constant() && b.is_constant(); }

// These two round down, as Python's do. A divisor of 0 gives 0. Not for INT64_MIN over -1.
constexpr int64_t floor_quotient(int64_t a, int64_t b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}
constexpr int64_t floor_remainder(int64_t a, int64_t b) {
  return b == 0 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

inline Size operator+(Size a, Size b) {
  int64_t sum = 0;
  if (!are_constant(a, b)) return symbolic::add(a, b);
  return __builtin_add_overflow(a.bits(), b.bits(), &sum) ? throw SizeOverflow{} : sum;
}
inline Size operator-(Size a, Size b) {
  int64_t difference = 0;
  if (!are_constant(a, b)) return symbolic::subtract(a, b);
  return __builtin_sub_overflow(a.bits(), b.bits(), &difference) ? throw SizeOverflow{}
                                                                 : difference;
}
inline Size operator-(Size a) { return 0 - a; }
inline Size operator*(Size a, Size b) {
  int64_t product = 0;
  if (!are_constant(a, b)) return symbolic::multiply(a, b);
  return __builtin_mul_overflow(a.bits(), b.bits(), &product) ? throw SizeOverflow{} : product;
}
// These two round down, as Python's do. A divisor of 0 gives 0.
inline Size operator/(Size a, Size b) {
  return are_constant(a, b) ? floor_quotient(a.bits(), b.bits()) : symbolic::divide(a, b);
}
inline Size operator%(Size a, Size b) {
  return are_constant(a, b) ? floor_remainder(a.bits(), b.bits()) : symbolic::remainder(a, b);
}
// Unlike std::min and std::max, these assume nothing.
inline Size min(Size a, Size b) {
  return !are_constant(a, b) ? symbolic::least_of(a, b) : a.bits() < b.bits() ? a : b;
}
inline Size max(Size a, Size b) {
  return !are_constant(a, b) ? symbolic::greatest_of(a, b) : a.bits() < b.bits() ? b : a;
}
inline Size& operator+=(Size& a, Size b) { return a = a + b; }
inline Size& operator-=(Size& a, Size b) { return a = a - b; }
inline Size& operator*=(Size& a, Size b) { return a = a * b; }
inline Size& operator/=(Size& a, Size b) { return a = a / b; }

// The q for which q * b is a as a polynomial, if there is one. It says nothing of b being 0.
std::optional<Size> exact_quotient(Size a, Size b);

// The size with the equalities that have been assumed put in: after s1 == s0, both give s0.
Size resolved(Size size);

// A comparison of two sizes that has not been asked about yet.
struct Fact {
  enum class Relation : uint8_t { Equal, Unequal, Less, AtMost };

  // The answer at the hints, which is assumed from here on unless it is provable.
  operator bool() const { return are_constant(left, right) ? at_hints() : symbolic::decide(*this); }

  // For estimates only: nothing is assumed.
  bool at_hints() const { return holds(relation, left.hint(), right.hint()); }
  static constexpr bool holds(Relation relation, int64_t a, int64_t b) {
    switch (relation) {
      case Relation::Equal: return a == b;
      case Relation::Unequal: return a != b;
      case Relation::Less: return a < b;
      default: return a <= b;
    }
  }

  Relation relation;
  Size left, right;
};
inline Fact operator==(Size a, Size b) { return {Fact::Relation::Equal, a, b}; }
inline Fact operator!=(Size a, Size b) { return {Fact::Relation::Unequal, a, b}; }
inline Fact operator<(Size a, Size b) { return {Fact::Relation::Less, a, b}; }
inline Fact operator<=(Size a, Size b) { return {Fact::Relation::AtMost, a, b}; }
inline Fact operator>(Size a, Size b) { return b < a; }
inline Fact operator>=(Size a, Size b) { return b <= a; }
inline Fact negated(Fact fact) {
  switch (fact.relation) {
    case Fact::Relation::Equal: return fact.left != fact.right;
    case Fact::Relation::Unequal: return fact.left == fact.right;
    case Fact::Relation::Less: return fact.left >= fact.right;
    default: return fact.left > fact.right;
  }
}

// Whether it follows from the symbols' bounds and from what has been assumed. Assumes nothing.
inline bool surely(Fact fact) {
  return are_constant(fact.left, fact.right) ? fact.at_hints() : symbolic::prove(fact);
}
inline bool possibly(Fact fact) { return !surely(negated(fact)); }
bool surely_equal(std::span<const Size> a, std::span<const Size> b);

// For a fact without which the program is in error. It is as converting to bool, except that a fact
// about inner symbols, whose hints are only guesses, is assumed true unless it is provably false.
bool expect(Fact fact);

// One level of a symbolic size, for code that has to compute it.
struct Formula {
  enum class Form : uint8_t { Symbol, Sum, Product, Quotient, Min, Max };

  Form form;
  SymbolId symbol{};
  Size left, right;  // Of all but a Symbol.
};
Formula formula_of(Size symbolic);

void for_each_symbol(Size size, const std::function<void(SymbolId)>& visit);
std::string print(Size size);  // Such as "384*s0+1". Inner symbols are "n0" and so on.
std::string print(Fact fact);  // Such as "s0 <= 512".
std::ostream& operator<<(std::ostream& out, Size size);

// The symbols of one segment, its expressions, and what has been assumed of them.
//
// An entry symbol is read from the call's inputs before the plan runs. An inner symbol is the value
// of a node of the graph: see `as_size` in builder.h.
class Symbols {
 public:
  Symbols();
  Symbols(const Symbols&) = delete;
  ~Symbols();

  // Symbolic sizes may be used only while the table that made them is this thread's current one.
  class Use {
   public:
    explicit Use(std::shared_ptr<Symbols> symbols);
    Use(const Use&) = delete;
    ~Use();

   private:
    std::shared_ptr<Symbols> previous_;
  };
  // As Use, for whoever compiles or runs a finished graph. Meanwhile an assumption throws
  // InternalError, and facts about inner symbols are not known: they hold only after their Checks.
  class Frozen {
   public:
    explicit Frozen(std::shared_ptr<Symbols> symbols);  // May be null.
    Frozen(const Frozen&) = delete;
    ~Frozen();

   private:
    Use use_;
  };
  static const std::shared_ptr<Symbols>& current();  // May be null.

  // Whoever adds a symbol sees to it that it lies within its bounds, both included.
  Size add_entry(int64_t hint, int64_t least, int64_t most);
  Size add_inner(int64_t hint, std::optional<Size> least, std::optional<Size> most);

  // Entry symbols are numbered from 0 as they are added. A run is given their values in that order.
  size_t entry_count() const;
  std::optional<size_t> entry_position(SymbolId symbol) const;  // Nothing for an inner one.

  // Those about entry symbols alone, without repeats. They become guards.
  const std::vector<Fact>& assumptions() const;
  // Is given each assumption about an inner symbol, to make a Check of it. While it is unset, such
  // an assumption throws InternalError.
  std::function<void(Fact)> check_in_plan;

  struct Tables;
  Tables& tables() const { return *tables_; }  // For size.cpp and its neighbours.

 private:
  std::unique_ptr<Tables> tables_;
};

// Computes sizes that are known at entry, quickly. Once filled, it needs no Symbols.
class Evaluator {
 public:
  // The place of the size's value among the words. Adding a size twice gives one place.
  size_t add(Size size);
  void require(Fact fact);

  size_t word_count() const;
  // Fills `words` from the entry symbols' values. Returns false if a required fact is false, or if
  // a value does not fit in 64 bits.
  bool run(const int64_t* symbols, int64_t* words) const;

 private:
  struct Step {                         // Each fills one word.
    std::optional<Formula::Form> form;  // Nothing for a constant.
    int64_t left, right;  // Earlier words. Or `left` is the constant, or the symbol's position.
  };
  struct Requirement {
    Fact::Relation relation;
    size_t left, right;
  };

  std::vector<Step> steps_;
  std::vector<Requirement> requirements_;
  std::unordered_map<int64_t, size_t> places_;
};

}  // namespace dy2st::graph
