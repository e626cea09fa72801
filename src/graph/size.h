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
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace dy2st::graph {

enum class SymbolId : uint32_t {};
constexpr size_t index(SymbolId id) { return static_cast<size_t>(id); }

// Thrown where an integer is needed, but only the running plan will know it.
struct Undecided {};

class Size {
 public:
  static constexpr int64_t kLeast = -(int64_t{1} << 62);  // Lower words name expressions.

  constexpr Size() = default;
  template <std::integral Integer>
  constexpr Size(Integer constant) : bits_(static_cast<int64_t>(constant)) {}

  // Equal for sizes of one canonical form. For attribute lists, hashes and keys.
  constexpr int64_t bits() const { return bits_; }
  static constexpr Size from_bits(int64_t bits) { return bits; }

  constexpr bool is_constant() const { return bits_ >= kLeast; }
  // Whether it depends on no inner symbol, so that it is known before the plan runs.
  bool is_known_at_entry() const;

  // For estimates only: nothing is assumed.
  int64_t hint() const { return is_constant() ? bits_ : symbolic_hint(); }
  // Assumes that it keeps its present value. Throws Undecided unless it is known at entry.
  int64_t pin() const { return is_constant() ? bits_ : symbolic_pin(); }

  // What it is sure to lie within, both ends included. They saturate at the ends of int64_t.
  struct Bounds {
    int64_t least, most;
  };
  Bounds bounds() const;

 private:
  int64_t symbolic_hint() const;
  int64_t symbolic_pin() const;

  int64_t bits_ = 0;
};

Size operator+(Size a, Size b);
Size operator-(Size a, Size b);
Size operator-(Size a);
Size operator*(Size a, Size b);
Size operator/(Size a, Size b);  // These two round down, as Python's do. A divisor of 0 gives 0.
Size operator%(Size a, Size b);
Size min(Size a, Size b);  // Unlike std::min and std::max, these assume nothing.
Size max(Size a, Size b);
inline Size& operator+=(Size& a, Size b) { return a = a + b; }
inline Size& operator-=(Size& a, Size b) { return a = a - b; }
inline Size& operator*=(Size& a, Size b) { return a = a * b; }
inline Size& operator/=(Size& a, Size b) { return a = a / b; }

// A comparison of two sizes that has not been asked about yet.
struct Fact {
  enum class Relation : uint8_t { Equal, Unequal, Less, AtMost };

  // The answer at the hints, which is assumed from here on unless it is provable.
  operator bool() const;

  Relation relation;
  Size left, right;
};
inline Fact operator==(Size a, Size b) { return {Fact::Relation::Equal, a, b}; }
inline Fact operator!=(Size a, Size b) { return {Fact::Relation::Unequal, a, b}; }
inline Fact operator<(Size a, Size b) { return {Fact::Relation::Less, a, b}; }
inline Fact operator<=(Size a, Size b) { return {Fact::Relation::AtMost, a, b}; }
inline Fact operator>(Size a, Size b) { return b < a; }
inline Fact operator>=(Size a, Size b) { return b <= a; }
Fact negated(Fact fact);

// Whether it is provable for all values of the symbols. Assumes nothing.
bool surely(Fact fact);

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
  // To be filled in by size.cpp's owner.
};

}  // namespace dy2st::graph
