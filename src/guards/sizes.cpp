#include "guards/sizes.h"

#include <algorithm>
#include <utility>

namespace dy2st::guards {

using graph::Size;
using graph::Symbols;

bool SizeChecks::check(int64_t* words) const {
  int64_t *const values = words + reading_count_, *const computed = words + first_computed();
  for (size_t i = 0; i < symbols_.size(); ++i) {
    values[i] = words[symbols_[i].reading];
    if (values[i] < symbols_[i].least || values[i] > symbols_[i].most) return false;
  }
  for (const Pass& pass : passes_) {
    if (!pass.evaluator.run(values, computed)) return false;
    for (const auto& [reading, word] : pass.equalities) {
      if (words[reading] != computed[word]) return false;
    }
  }
  return true;
}

void SizeBuilder::begin_pass() {
  in_use_.reset();
  in_use_.emplace(std::make_shared<Symbols>());
  pass_ = {};
  shared_.clear();
  symbols_.clear();
  for (const SizeChecks::Symbol& symbol : checks_.symbols_) {
    symbols_.push_back(Symbols::current()->add_entry(symbol.hint, symbol.least, symbol.most));
  }
}

void SizeBuilder::keep_pass() {
  for (const graph::Fact& fact : Symbols::current()->assumptions()) {
    pass_.evaluator.require(fact);
    const std::string text = ", " + print(fact);
    if (checks_.text_.find(text) == std::string::npos) checks_.text_ += text;
  }
  if (pass_.evaluator.word_count() == 0) return;
  checks_.computed_count_ = std::max(checks_.computed_count_, pass_.evaluator.word_count());
  checks_.passes_.push_back(std::exchange(pass_, {}));
}

SizeBuilder::Reading& SizeBuilder::reading_of(Source object, size_t what) {
  const auto [place, is_new] = readings_.try_emplace({object, what}, Reading{readings_.size()});
  checks_.reading_count_ = readings_.size();
  return place->second;
}

Measure SizeBuilder::symbol(Source object, size_t what, int64_t now, int64_t least, int64_t most) {
  Reading& reading = reading_of(object, what);
  if (!reading.symbol) {
    reading.symbol = symbols_.size();
    checks_.symbols_.push_back({reading.position, now, least, most});
    symbols_.push_back(Symbols::current()->add_entry(now, least, most));
  }
  return {symbols_[*reading.symbol], static_cast<int>(reading.position)};
}

Measure SizeBuilder::held_to(Source object, size_t what, Size expected) {
  const size_t position = reading_of(object, what).position;
  pass_.equalities.emplace_back(position, compute(expected));
  return {expected, static_cast<int>(position)};
}

std::optional<Size> SizeBuilder::shared(int64_t hint) const {
  const auto found = shared_.find(hint);
  return found == shared_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace dy2st::guards
