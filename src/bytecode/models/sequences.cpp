// Lists and tuples.
#include <Python.h>
#include <opcode.h>

#include <algorithm>

#include "bytecode/counted.h"
#include "bytecode/models/model.h"
#include "bytecode/numbers.h"

namespace dy2st::bytecode {
namespace {

// list or tuple: the class whose method is being called.
PyTypeObject* owner(const Args& args) { return PyDescr_TYPE(args.callee); }

Sym make_like(Trace& t, const Args& args, Syms items) {
  return owner(args) == &PyList_Type ? t.make_list(std::move(items))
                                     : t.make_tuple(std::move(items));
}

Sym make_like(Trace& t, const Args& args, const Series& series) {
  if (owner(args) != &PyList_Type) return t.make_tuple(series);
  const Sym list = t.make_list({});
  list->series = series;
  return list;
}

// Counts a negative one from the end.
Size from_start(Trace& t, Size position, Size length) {
  if (position.is_known_at_entry() || surely(position >= 0) || surely(position < 0)) {
    return position < 0 ? position + length : position;
  }
  const Value given = as_value(t.graph, position);
  return as_size(where(given < 0, given + as_value(t.graph, length), given), 0);
}

Size checked_position(Trace& t, Sym sequence, Sym index) {
  const Size given = position_of(t, index), length = t.open_count(sequence);
  const Size position = from_start(t, given, length);
  if (!expect(position >= 0) || !expect(position < length)) raise_error(t, PyExc_IndexError);
  return position;
}

// The series that has to serve, if the length or the position is not for the recorder to know.
std::optional<Series> needed_series(Trace& t, Sym sequence, Size position) {
  const bool is_needed = t.has_series(sequence) || !position.is_known_at_entry();
  return is_needed ? t.whole_series(sequence) : std::nullopt;
}

Series slice_of(Trace& t, const Series& series, Sym slice) {
  const Syms parts = slice_parts(t, slice);
  const int64_t step = t.is_none(parts[2]) ? 1 : index_of(t, parts[2]);
  if (step == 0) raise_error(t, PyExc_ValueError);
  if (step < -INT32_MAX || step > INT32_MAX) refuse("a slice with a very large step");
  const Size length = t.count_of(series), low = step > 0 ? 0 : -1, high = length + low;
  const auto bound = [&](Sym given, Size fallback) {
    if (t.is_none(given)) return fallback;
    return min(max(from_start(t, position_of(t, given), length), low), high);
  };
  const Size start = bound(parts[0], step > 0 ? low : high),
             stop = bound(parts[1], step > 0 ? high : low);
  return t.sliced(series, start, max((stop - start + step - (step > 0 ? 1 : -1)) / step, 0), step);
}

struct Span {
  Py_ssize_t start, stop, step, count;
};

Span span_of(Trace& t, Sym sequence, Sym slice) {
  const Ref frozen = freeze(t, slice);
  if (!frozen) refuse("a slice whose bounds are not plain numbers");
  Span span{};
  if (PySlice_Unpack(frozen.get(), &span.start, &span.stop, &span.step) < 0) raise_pending_error(t);
  span.count = PySlice_AdjustIndices(t.length(sequence), &span.start, &span.stop, span.step);
  return span;
}

Ref read_list_item(PyObject* list, PyObject* index) {
  Py_ssize_t position = PyLong_AsSsize_t(index);
  if (position == -1 && PyErr_Occurred() != nullptr) throw PythonError();
  if (position < 0) position += PyList_GET_SIZE(list);
  const bool is_within = position >= 0 && position < PyList_GET_SIZE(list);
  return Ref::borrow(is_within ? PyList_GET_ITEM(list, position) : nullptr);
}

Sym get(Trace& t, Args& args) {
  if (t.is_a(args[0], &PyList_Type)) {
    if (const Sym item = read_by_varying_key(t, read_list_item, args[0], args[1])) return item;
  }
  if (t.type_of(args[1]) != &PySlice_Type) {
    return t.item_at(args[0], checked_position(t, args[0], args[1]));
  }
  if (const std::optional<Series> series = needed_series(t, args[0], 0)) {
    return make_like(t, args, slice_of(t, *series, args[1]));
  }
  const Span span = span_of(t, args[0], args[1]);
  if (args[0]->type == &PyTuple_Type && span.step == 1 &&
      static_cast<size_t>(span.count) == t.length(args[0])) {
    return args[0];
  }
  Syms items;
  for (Py_ssize_t i = 0; i < span.count; ++i)
    items.push_back(t.item(args[0], span.start + i * span.step));
  return make_like(t, args, std::move(items));
}

// Sets, or with no value deletes.
Sym set(Trace& t, Args& args) {
  const Sym list = args[0], value = args.get(2);
  if (t.type_of(args[1]) != &PySlice_Type) {
    const Size position = checked_position(t, list, args[1]);
    const std::optional<Series> series = value ? needed_series(t, list, position) : std::nullopt;
    if (const auto changed = series ? t.replaced(*series, position, value) : std::nullopt) {
      t.replace_contents(list, *changed);
    } else {
      t.splice(list, position.pin(), position.pin() + 1, value != nullptr ? Syms{value} : Syms{});
    }
    return t.none();
  }
  const Syms items = value != nullptr ? collect(t, get_iter(t, value)) : Syms{};
  const Span span = span_of(t, list, args[1]);
  if (span.step != 1) refuse("changing a slice with a step");
  t.splice(list, span.start, span.start + span.count, items);
  return t.none();
}

// The first position of `wanted` at or after `first`.
std::optional<size_t> find(Trace& t, Sym sequence, Sym wanted, size_t first = 0) {
  for (size_t i = first; i < t.length(sequence); ++i) {
    if (equals(t, t.item(sequence, i), wanted)) return i;
  }
  return std::nullopt;
}

size_t first_position(Trace& t, const Args& args) {
  const std::optional<size_t> position = find(t, args[0], args[1]);
  if (!position) raise_error(t, PyExc_ValueError);
  return *position;
}

Sym count(Trace& t, Args& args) {
  Py_ssize_t total = 0;
  for (auto at = find(t, args[0], args[1]); at; at = find(t, args[0], args[1], *at + 1)) ++total;
  return t.integer(total);
}

template <int operation>
Sym compare_sequences(Trace& t, Args& args) {
  if (!t.is_a(args[1], owner(args))) return t.not_implemented();
  constexpr bool kIsEquality = operation == Py_EQ || operation == Py_NE;
  const Sym left = args[0], right = args[1];
  const auto both_have = [&](size_t i) { return i < std::min(t.length(left), t.length(right)); };
  // Only lists compare their lengths first.
  if (!kIsEquality || owner(args) == &PyTuple_Type || t.length(left) == t.length(right)) {
    size_t i = 0;
    while (both_have(i) && equals(t, t.item(left, i), t.item(right, i))) ++i;
    if (both_have(i)) {
      return kIsEquality ? t.boolean(operation == Py_NE)
                         : compare(t, operation, t.item(left, i), t.item(right, i));
    }
  }
  return compare(t, operation, t.integer(t.length(left)), t.integer(t.length(right)));
}

// An operand's own numeric method comes before a sequence's joining and repeating.
bool defers_to(Trace& t, Sym other, PyObject* reflected) {
  return !t.is_constant_type(t.type_of(other)) && t.lookup(other->type, reflected) != nullptr;
}

Sym join(Trace& t, Args& args) {
  if (defers_to(t, args[1], "__radd__"_s)) refuse("adding a sequence and a number-like object");
  if (!t.is_a(args[1], owner(args))) raise_error(t, PyExc_TypeError);
  if (t.has_series(args[0]) || t.has_series(args[1])) {
    const std::optional<Series> first = t.whole_series(args[0]), second = t.whole_series(args[1]);
    if (const auto both = first && second ? t.joined(*first, *second) : std::nullopt) {
      return make_like(t, args, *both);
    }
  }
  Syms items = t.items(args[0]);
  for (const Sym item : t.items(args[1])) items.push_back(item);
  return make_like(t, args, std::move(items));
}

Sym repeat(Trace& t, Args& args) {
  if (defers_to(t, args[1], "__rmul__"_s)) refuse("multiplying a sequence by a number-like object");
  const Syms once = t.items(args[0]);
  Syms items;
  for (Py_ssize_t left = index_of(t, args[1]); left > 0 && !once.empty(); --left) {
    if (items.size() > kMaxSteps) refuse("a very long sequence");
    items.insert(items.end(), once.begin(), once.end());
  }
  return make_like(t, args, std::move(items));
}

Sym extend(Trace& t, Args& args) {
  extend_list(t, args[0], args[1]);
  return t.none();
}

Sym replace_all(Trace& t, Sym list, const Syms& items) {
  if (const std::optional<Series> series = needed_series(t, list, 0)) {
    t.replace_contents(list, t.sliced(*series, 0, 0));
  }
  t.splice(list, 0, t.length(list), items);
  return t.none();
}

Sym pop(Trace& t, Args& args) {
  const Sym list = args[0];
  const Size position = checked_position(t, list, args.count() == 2 ? args[1] : t.integer(-1));
  const Sym item = t.item_at(list, position);
  if (const std::optional<Series> series = needed_series(t, list, position)) {
    const Size after = t.count(list) - position - 1;
    const Series before = t.sliced(*series, 0, position);
    t.replace_contents(list,
                       surely(after == 0)
                           ? before
                           : t.joined(before, t.sliced(*series, position + 1, after)).value());
  } else {
    t.splice(list, position.pin(), position.pin() + 1, {});
  }
  return item;
}

Sym reverse(Trace& t, Args& args) {
  if (const std::optional<Series> series = needed_series(t, args[0], 0)) {
    const Size length = t.count_of(*series);
    t.replace_contents(args[0], t.sliced(*series, length - 1, length, -1));
    return t.none();
  }
  const Syms items = t.items(args[0]);
  return replace_all(t, args[0], {items.rbegin(), items.rend()});
}

Sym copy(Trace& t, Args& args) {
  const std::optional<Series> series = needed_series(t, args[0], 0);
  return series ? make_like(t, args, *series) : t.make_list(t.items(args[0]));
}

Sym has(Trace& t, Args& args) {
  // Comparing numbers has no effects, so it needs no branches.
  if (is_late(args[1]) && !t.has_series(args[0])) {
    const Syms items = t.items(args[0]);
    if (std::ranges::all_of(items, [&](Sym item) { return is_number(t, item); })) {
      Sym found = t.boolean(false);
      for (const Sym item : items) found = binary(t, NB_OR, found, equality(t, item, args[1]));
      return found;
    }
  }
  return any_item(t, iterate_sequence(t, args[0]),
                  [&](Sym item) { return equality(t, item, args[1]); });
}

Sym insert(Trace& t, Args& args) {
  const Py_ssize_t length = t.length(args[0]), given = index_of(t, args[1]);
  const size_t position = std::clamp<Py_ssize_t>(given < 0 ? given + length : given, 0, length);
  t.splice(args[0], position, position, {args[2]});
  return t.none();
}

// CPython sorts the keys itself, so that ties and NaN come out as they would.
Syms sorted(Trace& t, const Syms& items, const Args& args) {
  accept_keywords(args, {"key"_s, "reverse"_s});
  const Sym key = args.keyword("key"_s), reverse = args.keyword("reverse"_s);
  Syms ranks = items;
  if (key != nullptr && !t.is_none(key)) {
    for (Sym& rank : ranks) rank = call(t, key, {{rank}});
  }
  const Ref frozen = freeze(t, t.make_list(ranks));
  if (!frozen) refuse("sorting by anything but constants");
  const Ref options =
      Ref::checked(Py_BuildValue("{sOsn}", "key", frozen.attr("__getitem__").get(), "reverse",
                                 reverse != nullptr ? index_of(t, reverse) : 0));
  const Ref order = Ref::checked(PySequence_List(
      Ref::checked(PyObject_CallFunction(as_object(&PyRange_Type), "n", items.size())).get()));
  if (!Ref::steal(PyObject_VectorcallDict(order.attr("sort").get(), nullptr, 0, options.get()))) {
    PyErr_Clear();
    refuse("a sort that fails", Reason::Raises);
  }
  Syms result;
  for (size_t i = 0; i < items.size(); ++i) {
    result.push_back(items[PyLong_AsSize_t(PyList_GET_ITEM(order.get(), i))]);
  }
  return result;
}

// The list is empty while its keys are computed.
Sym sort(Trace& t, Args& args) {
  const Syms items = t.items(args[0]);
  replace_all(t, args[0], {});
  try {
    const Syms result = sorted(t, items, args);
    if (t.length(args[0]) == 0) return replace_all(t, args[0], result);
  } catch (const Raised&) {
    refuse("a sort that fails", Reason::Raises);
  }
  refuse("a list that changes while it is sorted", Reason::Raises);
}

constexpr Model kModels[] = {
    {"list.__len__ tuple.__len__", 1, 1,
     [](Trace& t, Args& a) { return number(t, t.open_count(a[0])); }},
    {"list.__getitem__ tuple.__getitem__", 2, 2, get},
    {"list.__iter__ tuple.__iter__", 1, 1,
     [](Trace& t, Args& a) { return iterate_sequence(t, a[0]); }},
    {"list.__contains__ tuple.__contains__", 2, 2, has},
    {"list.index tuple.index", 2, 2,
     [](Trace& t, Args& a) { return t.integer(first_position(t, a)); }},
    {"list.count tuple.count", 2, 2, count},
    {"list.__eq__ tuple.__eq__", 2, 2, compare_sequences<Py_EQ>},
    {"list.__ne__ tuple.__ne__", 2, 2, compare_sequences<Py_NE>},
    {"list.__lt__ tuple.__lt__", 2, 2, compare_sequences<Py_LT>},
    {"list.__le__ tuple.__le__", 2, 2, compare_sequences<Py_LE>},
    {"list.__gt__ tuple.__gt__", 2, 2, compare_sequences<Py_GT>},
    {"list.__ge__ tuple.__ge__", 2, 2, compare_sequences<Py_GE>},
    {"list.__add__ tuple.__add__", 2, 2, join},
    {"list.__mul__ list.__rmul__ tuple.__mul__ tuple.__rmul__", 2, 2, repeat},

    {"list.__init__", 1, 2,
     [](Trace& t, Args& a) {
       replace_all(t, a[0], {});
       return a.count() == 2 ? extend(t, a) : t.none();
     }},
    {"list.__reversed__", 1, 1,
     [](Trace& t, Args& a) { return iterate_backwards(t, a[0], a.callee); }},
    {"list.__setitem__", 3, 3, set},
    {"list.__delitem__", 2, 2, set},
    {"list.__iadd__", 2, 2,
     [](Trace& t, Args& a) {
       if (defers_to(t, a[1], "__radd__"_s)) refuse("adding a sequence and a number-like object");
       extend(t, a);
       return a[0];
     }},
    {"list.append", 2, 2,
     [](Trace& t, Args& a) {
       t.append(a[0], a[1]);
       return t.none();
     }},
    {"list.extend", 2, 2, extend},
    {"list.insert", 3, 3, insert},
    {"list.pop", 1, 2, pop},
    {"list.remove", 2, 2,
     [](Trace& t, Args& a) {
       const size_t position = first_position(t, a);
       t.splice(a[0], position, position + 1, {});
       return t.none();
     }},
    {"list.clear", 1, 1, [](Trace& t, Args& a) { return replace_all(t, a[0], {}); }},
    {"list.copy", 1, 1, copy},
    {"list.reverse", 1, 1, reverse},
    {"list.sort", 1, 1, sort, kKeywords},
    {"sorted", 1, 1, [](Trace& t, Args& a) { return t.make_list(sorted(t, collect(t, a[0]), a)); },
     kKeywords},
};

}  // namespace

void extend_list(Trace& t, Sym list, Sym iterable) {
  if (t.type_of(iterable) == &PyList_Type || iterable->type == &PyTuple_Type ||
      t.same(list, iterable)) {
    const std::optional<Series> series = needed_series(t, iterable, 0);
    if (series && t.extend(list, *series)) return;
    for (const Sym item : t.items(iterable)) t.append(list, item);
    return;
  }
  const Sym iterator = get_iter(t, iterable);
  ask_length_hint(t, iterable);
  consume(t, iterator, [&](Sym item) { t.append(list, item); });
}

std::span<const Model> sequence_models() { return kModels; }

}  // namespace dy2st::bytecode
