// The numbers that an end of a segment needs at run time, and where each is found then.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "frame_hook/ref.h"
#include "frameworks/scopes.h"

namespace dy2st::frameworks {

// A scalar or a vector, each of whose elements is read as the bits of a graph::Scalar.
struct Word {
  enum class Place : uint8_t { Constant, Entry, HandedScalar, HandedVector };

  int64_t value = 0;  // The constant, or a position among the words or the handed outputs.
  Place place = Place::Constant;
  graph::DType dtype = graph::DType::Int64;

  bool is_constant() const { return place == Place::Constant; }
};

// The words of one run.
struct Words {
  int64_t operator()(Word word, int64_t row = 0) const {
    return word.is_constant() ? word.value : look_up(word, row);
  }

  const int64_t* entry = nullptr;       // From the graph::Evaluator.
  std::span<const void* const> handed;  // Once the plan has ended.

 private:
  int64_t look_up(Word word, int64_t row) const;
};

struct Ints {
  Ref tuple;  // If they are constants.
  std::vector<Word> words;
};

Ref make_number(const Words& words, Word word, int64_t row = 0);  // A bool, an int or a float.
Ref make_tuple(const Words& words, const Ints& ints);

Word entry_word(graph::Evaluator& evaluator, graph::Size size);

// Collects the outputs of one end.
class Handover {
 public:
  Handover(graph::Flow& flow, graph::Evaluator& evaluator) : flow_(flow), evaluator_(evaluator) {}

  Word word(graph::Size size);
  Ints ints(const graph::Shape& sizes);
  // `scope` is where the value was needed. If that did not run, its elements are unspecified.
  Word word(graph::Value value, Scope scope);
  // The position of a value that the plan is to hand over.
  size_t hand(graph::Value value, Scope scope, bool is_on_gpu = false);

  std::vector<graph::Output> outputs;
  std::vector<bool> is_on_host;  // By output.

 private:
  graph::Flow& flow_;
  graph::Evaluator& evaluator_;
};

}  // namespace dy2st::frameworks
