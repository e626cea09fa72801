#include "graph/sizes/tables.h"

namespace dy2st::graph {

using Form = Formula::Form;

std::optional<int64_t> symbolic::compute(Form form, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflows = false;
  switch (form) {
    case Form::Sum: overflows = __builtin_add_overflow(left, right, &result); break;
    case Form::Product: overflows = __builtin_mul_overflow(left, right, &result); break;
    case Form::Min: return std::min(left, right);
    case Form::Max: return std::max(left, right);
    default:
      overflows = left == INT64_MIN && right == -1;
      if (!overflows) result = floor_quotient(left, right);
  }
  return overflows ? std::nullopt : std::optional(result);
}

size_t Evaluator::add(Size size) {
  if (const auto found = places_.find(size.bits()); found != places_.end()) return found->second;
  Step step{std::nullopt, size.bits()};
  if (!size.is_constant()) {
    const auto [form, symbol, left, right] = formula_of(size);
    step.form = form;
    if (form == Form::Symbol) {
      const std::optional<size_t> position = Symbols::current()->entry_position(symbol);
      if (!position) throw Undecided{};
      step.left = static_cast<int64_t>(*position);
    } else {
      step.left = static_cast<int64_t>(add(left));
      step.right = static_cast<int64_t>(add(right));
    }
  }
  steps_.push_back(step);
  return places_[size.bits()] = steps_.size() - 1;
}

void Evaluator::require(Fact fact) {
  requirements_.push_back({fact.relation, add(fact.left), add(fact.right)});
}

size_t Evaluator::word_count() const { return steps_.size(); }

bool Evaluator::run(const int64_t* symbols, int64_t* words) const {
  int64_t* next = words;
  for (const auto& [form, left, right] : steps_) {
    if (!form || *form == Form::Symbol) {
      *next++ = form ? symbols[left] : left;
    } else if (const auto result = symbolic::compute(*form, words[left], words[right])) {
      *next++ = *result;
    } else {
      return false;
    }
  }
  return std::ranges::all_of(requirements_, [&](const Requirement& required) {
    return Fact::holds(required.relation, words[required.left], words[required.right]);
  });
}

}  // namespace dy2st::graph
