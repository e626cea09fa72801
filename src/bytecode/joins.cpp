#include "bytecode/joins.h"

#include <algorithm>

#include "bytecode/actions.h"
#include "bytecode/numbers.h"

namespace dy2st::bytecode {
namespace {

using graph::DType;

Value position_value(Trace& t, size_t position) { return as_value(t.graph, Size(position)); }

DType dtype_of(Sym number) {
  return number->type == &PyBool_Type    ? DType::Bool
         : number->type == &PyLong_Type  ? DType::Int64
         : number->type == &PyFloat_Type ? DType::Float64
                                         : DType::Complex128;
}

bool is_mergeable_number(Trace& t, Sym value) {
  return t.type_of(value) == &PyComplex_Type || fits_in_graph(t, value);
}

// Assumes nothing, so two real objects may yet turn out to be one.
bool is_surely_same(Sym a, Sym b) {
  if (a == b || a == nullptr || b == nullptr) return a == b;
  if (a->canonical != nullptr && a->canonical == b->canonical) return true;
  if (a->size && b->size) return identical(*a->size, *b->size);
  return a->is_constant && b->is_constant && guards::same_constant(a->real.get(), b->real.get());
}

// A tuple, or a named one, that can be made again from its items.
bool is_plain_tuple(Trace& t, Sym value) {
  if (value == nullptr || !t.is_a(value, &PyTuple_Type) || value->series) return false;
  return value->type == &PyTuple_Type ||
         (!frame_hook::has_instance_dicts(value->type) && value->type->tp_base == &PyTuple_Type &&
          PyType_HasFeature(value->type, Py_TPFLAGS_BASETYPE) != 0 && !value->type->tp_finalize);
}

std::optional<Series> as_series(Trace& t, Sym list) {
  return list->series ? list->series : t.series_of(list->items);
}

Column empty_column(Trace& t, const Leaf& like) {
  return like.is_vector ? t.column_of(empty_vector(t.graph, like.dtype))
                        : Column{t.session().make_series({})};
}

}  // namespace

bool Pattern::is_made_in_trip(Sym value) const {
  return value != nullptr && !value->real && value->serial >= first_of_trip_;
}

Pattern::Fit Pattern::fit_tensor(Trace& t, std::optional<FormId>& form,
                                 std::optional<TensorId> tensor, bool may_widen) const {
  std::optional<FormId> id = tensor ? t.session().form_of(*tensor) : std::nullopt;
  if (id && form) id = t.session().unite(*form, *id);
  if (!id) return Fit::No;
  if (!may_widen) return Fit::Yes;
  if (first_of_trip_ != SIZE_MAX) id = t.session().across_trips(*id);
  return std::exchange(form, id) == id ? Fit::Yes : Fit::Widened;
}

Pattern::Fit Pattern::fit_items(Trace& t, Form& form, const Syms& items) {
  form.items.resize(items.size());
  bool is_widened = false;
  for (size_t i = 0; i < items.size(); ++i) {
    form.items[i].first_of_trip_ = first_of_trip_;
    is_widened |= form.items[i].widen_once(t, items[i]);
  }
  return is_widened ? Fit::Widened : Fit::Yes;
}

Pattern::Fit Pattern::fit_contents(Trace& t, Form& form, Sym list) {
  using enum Form::Kind;
  if (form.kind == Items && !list->series && list->items.size() == form.items.size()) {
    return fit_items(t, form, list->items);
  }
  Fit result = std::exchange(form.kind, Series) == Series ? Fit::Yes : Fit::Widened;
  const std::optional<bytecode::Series> series = as_series(t, list);
  const bool is_empty = series && surely(t.count_of(*series) == 0);
  if (series && form.columns.empty() && !is_empty) {
    form.has_tuples = series->has_tuples;
    for (const Column& column : series->columns) {
      form.columns.push_back(column.tensors ? Leaf() : Leaf{{}, column.numbers.dtype(), true});
    }
    result = Fit::Widened;
  }
  bool fits = is_empty || (series && series->has_tuples == form.has_tuples &&
                           series->columns.size() == form.columns.size());
  for (size_t i = 0; fits && i < form.columns.size(); ++i) {
    Leaf& wanted = form.columns[i];
    const Column column = is_empty ? empty_column(t, wanted) : series->columns[i];
    const Fit found = !wanted.is_vector ? fit_tensor(t, wanted.form, column.tensors, true)
                      : !column.tensors && column.numbers.dtype() == wanted.dtype ? Fit::Yes
                                                                                  : Fit::No;
    fits = found != Fit::No;
    result = std::max(result, found);
  }
  if (!fits) throw Unjoinable{"a list whose length changes, and whose items are not all alike"};
  return result;
}

Pattern::Fit Pattern::fit(Trace& t, Form& form, Sym value, bool may_widen) {
  using enum Form::Kind;
  if (is_of_contents_) return may_widen ? fit_contents(t, form, value) : Fit::Yes;
  const Sym sample = form.sample;
  if (form.kind == Same && is_surely_same(sample, value)) return Fit::Yes;
  if (value == nullptr || sample == nullptr || (form.kind == Same && !may_widen)) return Fit::No;
  if (t.type_of(value) != t.type_of(sample)) return Fit::No;
  switch (form.kind) {
    case Number: return is_mergeable_number(t, value) ? Fit::Yes : Fit::No;
    case Tensor: return fit_tensor(t, form.id, t.id_for_sharing(value), may_widen);
    case Tuple:
      if (value->real || !is_plain_tuple(t, value) || t.length(value) != form.items.size())
        return Fit::No;
      return may_widen ? fit_items(t, form, t.items(value)) : Fit::Yes;
    default: break;
  }
  Form wider{is_mergeable_number(t, sample) ? Number
             : t.is_tensor(sample)          ? Tensor
                                            : Tuple,
             sample};
  if (wider.kind == Tuple) {
    // Anywhere else a choice serves, which keeps the tuple's identity.
    if (!is_made_in_trip(value) || !is_plain_tuple(t, sample)) return Fit::No;
    wider.items.resize(t.length(sample));
  }
  if (fit(t, wider, sample, true) == Fit::No || fit(t, wider, value, true) == Fit::No) {
    return Fit::No;
  }
  form = std::move(wider);
  return Fit::Widened;
}

Pattern::Form Pattern::form_for(Trace& t, Sym value) {
  using enum Form::Kind;
  if (!is_of_contents_ && !is_made_in_trip(value)) return {Same, value};
  Form form{is_of_contents_                 ? Items
            : is_mergeable_number(t, value) ? Number
            : is_plain_tuple(t, value)      ? Tuple
                                            : Tensor,
            value};
  form.items.resize(value->items.size());
  if (fit(t, form, value, true) == Fit::No) {
    throw Unjoinable{std::string("a new ") + value->type->tp_name + " in each trip"};
  }
  return form;
}

bool Pattern::widen_once(Trace& t, Sym value) {
  const Nesting nesting(t);
  if (is_choice(value)) {
    bool is_widened = false;
    for (const Sym alternative : value->alternatives) is_widened |= widen_once(t, alternative);
    return is_widened;
  }
  for (Form& form : forms_) {
    if (const Fit found = fit(t, form, value, true); found != Fit::No) return found == Fit::Widened;
  }
  if (forms_.size() == kMaxAlternatives)
    throw Unconvertible{"a variable has too many possible values"};
  forms_.push_back(form_for(t, value));
  return true;
}

// A form that one value has widened may have to take in an earlier one afresh.
bool Pattern::widen(Trace& t, std::initializer_list<Sym> values) {
  for (int round = 0;; ++round) {
    bool is_widened = false;
    for (const Sym value : values) is_widened |= widen_once(t, value);
    if (!is_widened) return round > 0;
    if (round == kMaxTrials) throw Unjoinable{"values that have no form in common"};
  }
}

void Pattern::expect_a_change(Trace& t) {
  for (Form& form : forms_) {
    if (form.kind == Form::Kind::Same && form.sample != nullptr && fits_in_graph(t, form.sample) &&
        form.sample->type != &PyBool_Type) {
      form.kind = Form::Kind::Number;
    }
  }
}

void Pattern::add_columns(Trace& t, const Form& form, Sym list, Leaves& leaves) {
  const Series series = as_series(t, list).value();
  const bool is_empty = surely(t.count_of(series) == 0);
  for (size_t i = 0; i < form.columns.size(); ++i) {
    Leaf& leaf = leaves.emplace_back(form.columns[i]);
    const Column column = is_empty ? empty_column(t, leaf) : series.columns[i];
    leaf.tensor = column.tensors;
    if (leaf.is_vector) leaf.value = t.numbers_anywhere(column);
  }
}

void Pattern::add_leaves(Trace& t, std::optional<Sym> value, Leaves& leaves) {
  using enum Form::Kind;
  auto chosen = forms_.end();
  if (value) {
    chosen =
        std::ranges::find_if(forms_, [&](Form& f) { return fit(t, f, *value, false) != Fit::No; });
    if (chosen == forms_.end()) throw graph::InternalError("a value does not fit its pattern");
  }
  if (is_a_choice()) {
    leaves.push_back({.dtype = DType::Int64});
    if (value) leaves.back().value = position_value(t, chosen - forms_.begin());
  }
  for (auto form = forms_.begin(); form != forms_.end(); ++form) {
    const Sym given = form == chosen ? *value : nullptr;
    if (form->kind == Number) {
      leaves.push_back({.dtype = dtype_of(form->sample)});
      if (given != nullptr) leaves.back().value = value_of(t, given);
    } else if (form->kind == Tensor) {
      leaves.push_back({.form = form->id, .tensor = t.id_for_sharing(given)});
    } else if (form->kind == Series) {
      add_columns(t, *form, given, leaves);
    } else if (form->kind != Same) {
      for (size_t i = 0; i < form->items.size(); ++i) {
        if (given == nullptr) {
          form->items[i].add_leaves(t, std::nullopt, leaves);
        } else {
          std::ranges::copy(form->items[i].flatten(t, t.item(given, i)),
                            std::back_inserter(leaves));
        }
      }
    }
  }
}

Leaves Pattern::flatten(Trace& t, Sym value) {
  Leaves leaves;
  if (!is_choice(value)) {
    add_leaves(t, value, leaves);
    return leaves;
  }
  leaves = flatten(t, value->alternatives[0]);
  for (size_t i = 1; i < value->alternatives.size(); ++i) {
    leaves = select(t, is_alternative(value, i), flatten(t, value->alternatives[i]), leaves);
  }
  return leaves;
}

Sym Pattern::rebuild(Trace& t, std::span<const Leaf>& leaves) const {
  using enum Form::Kind;
  const auto take = [&]() -> const Leaf& { return std::exchange(leaves, leaves.subspan(1))[0]; };
  const std::optional<Value> selector = is_a_choice() ? take().value : std::nullopt;
  Syms alternatives;
  for (const Form& form : forms_) {
    Syms items;
    for (size_t i = 0; form.kind != Series && i < form.items.size(); ++i) {
      items.push_back(form.items[i].rebuild(t, leaves));
    }
    Sym& made = alternatives.emplace_back(form.sample);
    if (form.kind == Number) made = number(t, take().value.value());
    if (form.kind == Tensor) made = t.tensor(take().tensor.value());
    if (form.kind == Tuple) made = t.make_tuple_of(form.sample->type, items);
    if (form.kind == Number || form.kind == Tuple) as_copy(made);
    if (form.kind == Items || form.kind == Series) made = t.make_list(items);
    if (!form.columns.empty()) made->series = bytecode::Series{{}, form.has_tuples};
    for (size_t i = 0; i < form.columns.size(); ++i) {
      const Leaf& leaf = take();
      made->series->columns.push_back(leaf.tensor ? Column{leaf.tensor} : t.column_of(*leaf.value));
    }
  }
  if (!selector) return alternatives[0];
  if (const auto known = as_constant(*selector)) return alternatives[known->bits];
  const Sym choice = t.make(nullptr);
  choice->alternatives = std::move(alternatives);
  choice->value = selector;
  return choice;
}

Leaves select(Trace& t, Value condition, const Leaves& a, const Leaves& b) {
  Leaves picked = a;
  for (size_t i = 0; i < a.size(); ++i) {
    if (!a[i].value && !a[i].tensor) {
      picked[i] = b[i];
    } else if (a[i].tensor && b[i].tensor && a[i].tensor != b[i].tensor) {
      picked[i].tensor = t.session().select(condition, a[i].tensor, b[i].tensor, *a[i].form);
    } else if (a[i].value && b[i].value) {
      picked[i].value = a[i].is_vector ? select_vector(condition, *a[i].value, *b[i].value)
                                       : cond(condition, *a[i].value, *b[i].value);
    }
  }
  return picked;
}

Sym select(Trace& t, Value condition, Pattern& pattern, const Leaves& a, Sym b) {
  const Leaves picked = select(t, condition, a, pattern.flatten(t, b));
  std::span<const Leaf> rest = picked;
  return pattern.rebuild(t, rest);
}

Sym select(Trace& t, Value condition, Sym a, Sym b) {
  if (is_surely_same(a, b)) return a;
  Pattern pattern;
  pattern.widen(t, {a, b});
  return select(t, condition, pattern, pattern.flatten(t, a), b);
}

Value is_alternative(Sym choice, size_t position) {
  return apply(graph::Op::Eq, *choice->value, constant_like(*choice->value, position));
}

void for_each_alternative(Trace& t, Sym value, const std::function<void(Sym)>& body) {
  if (!is_choice(value)) return body(value);
  for (size_t i = 0; i < value->alternatives.size(); ++i) {
    t.branch(is_alternative(value, i), [&] { body(value->alternatives[i]); });
  }
}

Sym without_unbound(Trace& t, Sym choice) {
  const Syms& all = choice->alternatives;
  const size_t unbound = std::ranges::find(all, nullptr) - all.begin();
  if (unbound == all.size()) return choice;
  check(~is_alternative(choice, unbound));
  Sym rest = nullptr;
  for (size_t i = 0; i < all.size(); ++i) {
    if (i != unbound) rest = rest ? select(t, is_alternative(choice, i), all[i], rest) : all[i];
  }
  return rest;
}

}  // namespace dy2st::bytecode
