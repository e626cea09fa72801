#include <bit>

#include "graph/sizes/tables.h"

namespace dy2st::graph {

namespace {

using Form = Formula::Form;

// Returns false if it overflows. Every call of a symbolic segment comes through here, so it makes
// no std::optional, and divides only where it must.
[[gnu::always_inline]] inline bool compute_into(int64_t& result, Form form, int64_t left,
                                                int64_t right) {
  if (form == Form::Sum) return !__builtin_add_overflow(left, right, &result);
  if (form == Form::Product) return !__builtin_mul_overflow(left, right, &result);
  if (form != Form::Quotient) {
    result = form == Form::Min ? std::min(left, right) : std::max(left, right);
  } else if (right > 0 && (right & (right - 1)) == 0) {
    result = left >> std::countr_zero<uint64_t>(right);
  } else if (left == INT64_MIN && right == -1) {
    return false;
  } else {
    result = floor_quotient(left, right);
  }
  return true;
}

}  // namespace

std::optional<int64_t> symbolic::compute(Form form, int64_t left, int64_t right) {
  int64_t result = 0;
  return compute_into(result, form, left, right) ? std::optional(result) : std::nullopt;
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
    } else if (!compute_into(*next++, *form, words[left], words[right])) {
      return false;
    }
  }
  return std::ranges::all_of(requirements_, [&](const Requirement& required) {
    return Fact::holds(required.relation, words[required.left], words[required.right]);
  });
}

}  // namespace dy2st::graph
