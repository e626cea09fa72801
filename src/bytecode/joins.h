// One value that stands for several, where paths meet or a loop goes round.
#pragma once

#include <optional>
#include <vector>

#include "bytecode/trace.h"

namespace dy2st::bytecode {

// Thrown for a value that a loop makes and cannot carry, or a list that cannot be a series.
struct Unjoinable {
  std::string what;
};

// One of the graph's values in a Pattern. It has neither `value` nor `tensor` where it is unused.
struct Leaf {
  std::optional<FormId> form;  // Of a tensor, or a series of them.
  graph::DType dtype{};        // Of anything else.
  bool is_vector = false;
  std::optional<Value> value;
  std::optional<TensorId> tensor;
};
using Leaves = std::vector<Leaf>;

// What some values have in common. Where they differ, there are leaves.
class Pattern {
 public:
  // For a variable, or for the contents of a list.
  explicit Pattern(bool is_of_contents = false) : is_of_contents_(is_of_contents) {}

  // From now on it is widened inside a loop, whose objects start at this serial. None of those can
  // be part of the pattern itself.
  void serve_trips_from(size_t serial) { first_of_trip_ = serial; }

  // Makes it cover these values too, and says whether that changed it.
  bool widen(Trace& t, std::initializer_list<Sym> values);
  void expect_a_change(Trace& t);  // Of any int or float in it.
  bool is_a_choice() const { return forms_.size() > 1; }

  Leaves flatten(Trace& t, Sym value);
  Sym rebuild(Trace& t, std::span<const Leaf>& leaves) const;  // Takes its own off the front.

 private:
  struct Form {
    enum class Kind { Same, Number, Tensor, Tuple, Items, Series };

    Kind kind;
    Sym sample;                // But for Same, only its type counts.
    std::optional<FormId> id;  // Of a Tensor.
    Leaves columns;            // Of a Series, with no values. None until it has seen an item.
    bool has_tuples = false;
    std::vector<Pattern> items;  // Of a Tuple, or of a list whose length is fixed.
  };

  enum class Fit { No, Yes, Widened };

  bool widen_once(Trace& t, Sym value);
  Form form_for(Trace& t, Sym value);
  Fit fit(Trace& t, Form& form, Sym value, bool may_widen);
  Fit fit_items(Trace& t, Form& form, const Syms& items);
  Fit fit_tensor(Trace& t, std::optional<FormId>& form, std::optional<TensorId> tensor,
                 bool may_widen) const;
  Fit fit_contents(Trace& t, Form& form, Sym list);
  static void add_columns(Trace& t, const Form& form, Sym list, Leaves& leaves);
  bool is_made_in_trip(Sym value) const;
  void add_leaves(Trace& t, std::optional<Sym> value, Leaves& leaves);

  bool is_of_contents_;
  size_t first_of_trip_ = SIZE_MAX;
  std::vector<Form> forms_;
};

Leaves select(Trace& t, Value condition, const Leaves& a, const Leaves& b);
Sym select(Trace& t, Value condition, Pattern& pattern, const Leaves& a, Sym b);
Sym select(Trace& t, Value condition, Sym a, Sym b);

Value is_alternative(Sym choice, size_t position);
// Records a branch for each alternative of a choice. Any other value is its own only one.
void for_each_alternative(Trace& t, Sym value, const std::function<void(Sym)>& body);
Sym without_unbound(Trace& t, Sym choice);  // The run fails if it is unbound.

}  // namespace dy2st::bytecode
