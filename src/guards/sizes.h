// The guards on symbolic sizes. Probes write what they measure into readings, some of which define
// the entry symbols. The other readings, and all that was assumed, are checked against those.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/size.h"
#include "guards/source.h"

namespace dy2st::guards {

// Works on an array of words: the readings, the symbols, and then what is computed from them.
class SizeChecks {
 public:
  size_t word_count() const { return first_computed() + computed_count_; }

  bool check(int64_t* words) const;

  const int64_t* symbols(const int64_t* words) const { return words + reading_count_; }
  int64_t computed(const int64_t* words, size_t place) const {
    return words[first_computed() + place];
  }

  const std::string& describe() const { return text_; }

 private:
  friend class SizeBuilder;

  struct Symbol {
    size_t reading;
    int64_t hint, least, most;
  };
  struct Pass {
    graph::Evaluator evaluator;
    std::vector<std::pair<size_t, size_t>> equalities;  // Of a reading and a computed word.
  };

  size_t first_computed() const { return reading_count_ + symbols_.size(); }

  size_t reading_count_ = 0, computed_count_ = 0;
  std::vector<Symbol> symbols_;
  std::vector<Pass> passes_;
  std::string text_;
};

class SizeBuilder {
 public:
  // Each pass of the recorder has Symbols of its own, with the same entry symbols. Otherwise what
  // one assumed would be provable in the next, which could then take other steps.
  void begin_pass();
  // Guards what this pass has assumed. One that is not kept leaves no check behind.
  void keep_pass();

  bool has_symbols() const { return !symbols_.empty(); }

  // `what` names one quantity of the object. Asking again gives the same reading.
  Measure symbol(Source object, size_t what, int64_t now, int64_t least, int64_t most);
  Measure held_to(Source object, size_t what, graph::Size expected);
  // The symbol that `share` was last given with this hint, if any.
  std::optional<graph::Size> shared(int64_t hint) const;
  void share(graph::Size symbol) { shared_.emplace(symbol.hint(), symbol); }

  // The place among the computed words, which hold those of the last pass.
  size_t compute(graph::Size size) { return pass_.evaluator.add(size); }

  SizeChecks finish() && { return std::move(checks_); }

 private:
  struct Reading {
    size_t position;
    std::optional<size_t> symbol;
  };
  Reading& reading_of(Source object, size_t what);

  SizeChecks checks_;
  SizeChecks::Pass pass_;
  std::map<std::pair<Source, size_t>, Reading> readings_;
  std::optional<graph::Symbols::Use> in_use_;
  std::vector<graph::Size> symbols_;
  std::map<int64_t, graph::Size> shared_;
};

}  // namespace dy2st::guards
