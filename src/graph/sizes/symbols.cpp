// Makes symbols, gives each canonical form one Size, and takes sizes apart again.
#include <utility>

#include "graph/rules.h"
#include "graph/sizes/tables.h"

namespace dy2st::graph {
namespace symbolic {
namespace {

using Form = Formula::Form;

constexpr int kDeepestAtom = 48;  // Everything that looks into atoms is recursive.

thread_local std::shared_ptr<Symbols> current_symbols;

int depth_of(Size size) {
  int depth = 0;
  const Polynomial polynomial = polynomial_of(size);
  for (const Term& term : polynomial.terms()) {
    for (const AtomId atom : term.monomial.atoms()) depth = std::max(depth, tables()[atom].depth);
  }
  return depth;
}

// The hint of a size that is known at entry is its value, which has to fit. Any other is a guess.
int64_t fitting(std::optional<int64_t> hint, bool is_guess) {
  if (!hint && !is_guess) throw SizeOverflow{};
  return hint.value_or(kFar);
}

Size intern(Symbols::Tables& in, const Polynomial& polynomial, int64_t hint) {
  const Size size = Size::from_bits(INT64_MIN + std::ssize(in.expressions));
  in.expressions.push_back({&in.sizes.emplace(polynomial, size).first->first, hint});
  return size;
}

AtomId add_atom(Symbols::Tables& in, Atom atom, bool is_inner) {
  const AtomId id{static_cast<uint32_t>(in.atoms.size()) | (is_inner ? kInnerBit : 0)};
  atom.size = intern(in, Polynomial(id), atom.hint);
  in.atoms.push_back(atom);
  return id;
}

Size add_symbol(Symbols::Tables& in, int64_t hint, Symbol symbol, bool is_inner) {
  const Formula formula{Form::Symbol, static_cast<SymbolId>(in.symbols.size())};
  symbol.atom = add_atom(in, {formula, hint}, is_inner);
  symbol.position = is_inner ? in.symbols.size() - in.entry_count : in.entry_count++;
  in.symbols.push_back(symbol);
  return in[symbol.atom].size;
}

Formula top_level(const Polynomial& polynomial) {
  const std::span<const Term> terms = polynomial.terms();
  if (terms.size() > 1) {
    return {
        Form::Sum, {}, size_of(Polynomial(terms.first(terms.size() - 1))), size_of(terms.back())};
  }
  const auto& [coefficient, monomial] = terms[0];
  if (coefficient != 1) return {Form::Product, {}, size_of(Term{1, monomial}), coefficient};
  const std::span<const AtomId> atoms = monomial.atoms();
  if (atoms.size() == 1) return tables()[atoms[0]].formula;
  const Monomial others(atoms.first(atoms.size() - 1));
  return {Form::Product, {}, size_of(Term{1, others}), tables()[atoms.back()].size};
}

}  // namespace

Symbols::Tables& tables() {
  require(current_symbols != nullptr, "a symbolic size is used without its symbols");
  return current_symbols->tables();
}

Polynomial polynomial_of(Size size) {
  return size.is_constant() ? Polynomial(size.bits()) : *tables().expression(size).polynomial;
}

Size size_of(const Polynomial& polynomial) {
  if (polynomial.is_constant()) return polynomial.constant_term();
  Symbols::Tables& in = tables();
  if (const auto found = in.sizes.find(polynomial); found != in.sizes.end()) return found->second;
  const auto is_too_low = [](const Term& term) { return term.coefficient < Size::kLeast; };
  if (polynomial.has_overflowed() || std::ranges::any_of(polynomial.terms(), is_too_low)) {
    throw SizeOverflow{};
  }
  return intern(in, polynomial, fitting(at_hints(polynomial), has_inner_atom(polynomial)));
}

Size compound_atom(Form form, Size left, Size right) {
  Symbols::Tables& in = tables();
  const std::tuple key(form, left.bits(), right.bits());
  if (const auto found = in.compound_atoms.find(key); found != in.compound_atoms.end()) {
    return found->second;
  }
  const bool is_inner = !left.is_known_at_entry() || !right.is_known_at_entry();
  const Atom atom{{form, {}, left, right},
                  fitting(compute(form, left.hint(), right.hint()), is_inner),
                  1 + std::max(depth_of(left), depth_of(right))};
  if (atom.depth > kDeepestAtom) throw SizeOverflow{};
  return in.compound_atoms[key] = in[add_atom(in, atom, is_inner)].size;
}

// In the order of formula_of, so that the parts of a size whose hint fits have hints that fit.
std::optional<int64_t> at_hints(const Polynomial& polynomial) {
  const Symbols::Tables& in = tables();
  int64_t sum = 0;
  bool overflows = polynomial.has_overflowed();
  for (const auto& [coefficient, monomial] : polynomial.terms()) {
    int64_t product = 1;
    for (const AtomId atom : monomial.atoms()) {
      overflows |= __builtin_mul_overflow(product, in[atom].hint, &product);
    }
    overflows |= __builtin_mul_overflow(product, coefficient, &product);
    overflows |= __builtin_add_overflow(sum, product, &sum);
  }
  return overflows ? std::nullopt : std::optional(sum);
}

}  // namespace symbolic

using namespace symbolic;

Expression& Symbols::Tables::expression(Size symbolic) {
  const auto place = static_cast<size_t>(symbolic.bits() - INT64_MIN);
  require(place < expressions.size(), "a symbolic size belongs to other symbols");
  return expressions[place];
}

bool Size::has_inner_symbol() const {
  return has_inner_atom(*tables().expression(*this).polynomial);
}

int64_t Size::symbolic_hint() const { return tables().expression(*this).hint; }

Formula formula_of(Size symbolic) {
  require(!symbolic.is_constant(), "a constant has no formula");
  Expression& expression = tables().expression(symbolic);
  if (!expression.formula) expression.formula = top_level(*expression.polynomial);
  return *expression.formula;
}

// Each symbol once. Atoms share their operands, so a plain walk could take exponential time.
void for_each_symbol(Size size, const std::function<void(SymbolId)>& visit) {
  if (size.is_constant()) return;
  Symbols::Tables& in = tables();
  std::vector<AtomId> found;
  const auto look_into = [&](Size part) {
    if (part.is_constant()) return;
    for (const Term& term : in.expression(part).polynomial->terms()) {
      for (const AtomId atom : term.monomial.atoms()) {
        if (std::ranges::find(found, atom) == found.end()) found.push_back(atom);
      }
    }
  };
  look_into(size);
  for (size_t next = 0; next < found.size();) {
    const Formula formula = in[found[next++]].formula;
    if (formula.form == Formula::Form::Symbol) visit(formula.symbol);
    look_into(formula.left);
    look_into(formula.right);
  }
}

Symbols::Symbols() : tables_(std::make_unique<Tables>()) {}
Symbols::~Symbols() = default;

Symbols::Use::Use(std::shared_ptr<Symbols> symbols)
    : previous_(std::exchange(current_symbols, std::move(symbols))) {}

Symbols::Use::~Use() { current_symbols = std::move(previous_); }

Symbols::Frozen::Frozen(std::shared_ptr<Symbols> symbols) : use_(std::move(symbols)) {
  if (!current_symbols) return;
  Tables& in = current_symbols->tables();
  if (in.freezes++ > 0 || in.local_lemmas.empty()) return;
  in.hidden_lemmas = in.local_lemmas.size();
  in.conclusions = {};
}

Symbols::Frozen::~Frozen() {
  if (!current_symbols) return;
  Tables& in = current_symbols->tables();
  if (--in.freezes == 0 && std::exchange(in.hidden_lemmas, 0) > 0) in.conclusions = {};
}

const std::shared_ptr<Symbols>& Symbols::current() { return current_symbols; }

Size Symbols::add_entry(int64_t hint, int64_t least, int64_t most) {
  require(least <= hint && hint <= most, "a symbol is outside its bounds");
  return add_symbol(*tables_, hint, {.range = {saturated(least), saturated(most)}}, false);
}

Size Symbols::add_inner(int64_t hint, std::optional<Size> least, std::optional<Size> most) {
  // A guess outside the bounds would lead to assumptions that no run can meet.
  if (most) hint = std::min(hint, most->hint());
  if (least) hint = std::max(hint, least->hint());
  return add_symbol(*tables_, hint, {.least = least, .most = most}, true);
}

size_t Symbols::entry_count() const { return tables_->entry_count; }

std::optional<size_t> Symbols::entry_position(SymbolId symbol) const {
  const Symbol& found = tables_->symbols[index(symbol)];
  return is_inner(found.atom) ? std::nullopt : std::optional(found.position);
}

const std::vector<Fact>& Symbols::assumptions() const { return tables_->assumptions; }

}  // namespace dy2st::graph
