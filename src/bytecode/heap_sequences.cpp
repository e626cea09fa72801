// The heap's lists and tuples.
//
// Until a real list has all its items, `items` or `series` holds those that the trace appended.
#include <algorithm>

#include "bytecode/actions.h"
#include "bytecode/heap.h"

namespace dy2st::bytecode {
namespace {

constexpr size_t item_offset(size_t position) {
  return offsetof(PyTupleObject, ob_item) + position * sizeof(PyObject*);
}

bool is_partly_read(Sym sequence) { return sequence->real && !sequence->has_all_items; }

Ref read_length(PyObject* list, PyObject*) {
  return Ref::checked(PyLong_FromSsize_t(PyList_GET_SIZE(list)));
}

Ref read_item(PyObject* list, PyObject* index) {
  return Ref::checked(PyList_Type.tp_as_mapping->mp_subscript(list, index));
}

}  // namespace

Sym Heap::make_tuple(Syms items) {
  words_made += 2 * items.size();
  if (items.empty()) return constant(Ref::checked(PyTuple_New(0)).get());
  const Sym tuple = make_deferred(&PyTuple_Type, actions::make_tuple, items);
  tuple->items = std::move(items);
  return tuple;
}

Sym Heap::make_tuple(const Series& series) {
  const Sym tuple = make_deferred(&PyTuple_Type, actions::tuple_of_series, {});
  tuple->series = series;
  return tuple;
}

Sym Heap::make_tuple_of(PyTypeObject* type, Syms items) {
  const Sym contents = make_tuple(items);
  if (type == &PyTuple_Type) return contents;
  const Sym tuple = make(type, actions::allocate, {fixed(&PyTuple_Type), fixed(type), contents});
  tuple->items = std::move(items);
  return tuple;
}

// A struct sequence's members are its items.
Sym Heap::make_struct(PyTypeObject* type, Syms items) {
  const Sym made =
      make_deferred(type, actions::call, {constant(as_object(type)), make_tuple(items)});
  for (size_t i = 0; i < items.size(); ++i) set_field(made, item_offset(i), items[i]);
  made->items = std::move(items);
  const auto is_constant = [](Sym item) { return item->is_constant; };
  if (is_constant_type(type) && std::ranges::all_of(made->items, is_constant)) constant_of(made);
  return made;
}

Sym Heap::make_list(Syms items) {
  words_made += items.size();
  const Sym list = make(&PyList_Type, actions::call, {fixed(&PyList_Type)});
  list->items = std::move(items);
  return list;
}

Sym Heap::original_item(Sym sequence, size_t position) {
  PyObject* const real = sequence->real.get();
  if (PyList_Check(real)) return from(guards.list_item(source_of(sequence), position));
  if (sequence->is_constant && sequence->is_fixed)
    return constant(PyTuple_GET_ITEM(real, position));
  return field(sequence, item_offset(position), Writer::Nobody);
}

size_t Heap::original_length(Sym sequence) {
  if (!is_partly_read(sequence)) return 0;
  if (PyTuple_Check(sequence->real.get()) && (sequence->is_fixed || sequence->is_constant)) {
    return PyTuple_GET_SIZE(sequence->real.get());
  }
  return guards.pin_length(source_of(sequence));
}

Sym Heap::holder_of(Sym sequence) {
  return is_a(sequence, &PyList_Type) ? canonical(sequence) : sequence;
}

Size Heap::open_original_length(Sym sequence) {
  if (!is_partly_read(sequence) || !PyList_Check(sequence->real.get()) ||
      !guards.length_varies(source_of(sequence))) {
    return original_length(sequence);
  }
  const Sym length = read(read_length, sequence);
  type_of(length);
  return guards.integer(length->source, 0).value();
}

Size Heap::own_count(Sym sequence) {
  return sequence->series ? count_of(*sequence->series) : sequence->items.size();
}

Size Heap::count(Sym sequence) {
  return original_length(holder_of(sequence)) + own_count(holder_of(sequence));
}

Size Heap::open_count(Sym sequence) {
  return open_original_length(holder_of(sequence)) + own_count(holder_of(sequence));
}

Sym Heap::item(Sym sequence, size_t position) {
  sequence = holder_of(sequence);
  const size_t unread = original_length(sequence);
  if (position < unread) return original_item(sequence, position);
  return sequence->series ? item_of(*sequence->series, position - unread)
                          : sequence->items[position - unread];
}

Syms Heap::items(Sym sequence) {
  Syms all(length(sequence));
  words_made += all.size();
  for (size_t i = 0; i < all.size(); ++i) all[i] = item(sequence, i);
  return all;
}

// To gather real tensors into a series would copy them all on each run.
std::optional<Series> Heap::whole_series(Sym sequence) {
  sequence = holder_of(sequence);
  // All of a real list would be guarded, which fails each time if it keeps growing.
  if (!open_original_length(sequence).is_constant()) return std::nullopt;
  if (sequence->series) return original_length(sequence) == 0 ? sequence->series : std::nullopt;
  const Syms all = items(sequence);
  const auto is_real_tensor = [&](Sym item) { return item->real && is_tensor(item); };
  if (prefers_unrolling && std::ranges::any_of(all, is_real_tensor)) return std::nullopt;
  return series_of(all);
}

Sym Heap::item_at(Sym sequence, Size position) {
  sequence = holder_of(sequence);
  const Size unread = open_original_length(sequence), own_position = position - unread;
  if (position.is_known_at_entry() && position < unread) {
    if (unread.is_constant()) return original_item(sequence, position.pin());
    return read(read_item, sequence,
                integer(own_position.is_constant() ? own_position.pin() : position.pin()));
  }
  if (!sequence->series && position.is_known_at_entry()) return sequence->items[own_position.pin()];
  // A loop that appends to a real list mostly looks only at what it has appended last.
  if (sequence->series &&
      (position.is_known_at_entry() || surely(unread == 0) ||
       (identical(own_position + 1, own_count(sequence)) && expect(own_position >= 0)))) {
    return item_of(*sequence->series, own_position);
  }
  const std::optional<Series> series = whole_series(sequence);
  if (!series) throw graph::Undecided();
  return item_of(*series, position);
}

Sym Heap::list_for_writing(Sym list) {
  list = canonical(list);
  if (list->real && !list->is_written) written_lists.push_back(list);
  before_write({Place::Kind::Contents, for_writing(list)}, list);
  return list;
}

void Heap::append(Sym list, Sym item) {
  list = list_for_writing(list);
  if (list->series) {
    const std::optional<Series> one = series_of({item});
    if (one && extend(list, *one)) return;
    spell_out(list);
  }
  list->items.push_back(item);
}

bool Heap::extend(Sym list, const Series& more) {
  list = list_for_writing(list);
  const std::optional<Series> own = list->series ? list->series : series_of(list->items);
  const std::optional<Series> both = own ? joined(*own, more) : std::nullopt;
  if (!both) return false;
  list->items.clear();
  list->series = both;
  return true;
}

void Heap::spell_out(Sym list) {
  if (!list->series) return;
  Syms all(count_of(*list->series).pin());
  for (size_t i = 0; i < all.size(); ++i) all[i] = item_of(*list->series, i);
  list->items = std::move(all);
  list->series.reset();
}

// What a scope has noted of the list would no longer mean the same.
void Heap::read_whole(Sym list) {
  if (!is_partly_read(list)) return;
  if (has_changed_in_a_scope(list) || (list->series && is_outside_scope(list))) {
    refuse_in_scope("changing a list that has been appended to");
  }
  check_guardable(PyList_GET_SIZE(list->real.get()));
  list->items = items(list);
  list->series.reset();
  list->has_all_items = true;
}

void Heap::splice(Sym list, size_t begin, size_t end, const Syms& added) {
  read_whole(canonical(list));
  list = list_for_writing(list);
  spell_out(list);
  Syms& all = list->items;
  for (size_t i = begin; list->real && i < end; ++i) check_dropped(all[i]->real.get());
  if (added.size() == end - begin) {
    std::ranges::copy(added, all.begin() + begin);
  } else {
    all.insert(all.erase(all.begin() + begin, all.begin() + end), added.begin(), added.end());
  }
}

void Heap::replace_contents(Sym list, const Series& series) {
  read_whole(canonical(list));
  list = list_for_writing(list);
  for (const Sym item : list->items) check_dropped(item->real.get());
  list->items.clear();
  list->series = series;
}

}  // namespace dy2st::bytecode
