// Lists and tuples.
#include <algorithm>

#include "bytecode/models/model.h"

namespace dy2st::bytecode {
namespace {

// list or tuple: the class whose method is being called.
PyTypeObject* owner(const Args& args) { return PyDescr_TYPE(args.callee); }

Sym make_like(Trace& t, const Args& args, Syms items) {
  return owner(args) == &PyList_Type ? t.make_list(std::move(items))
                                     : t.make_tuple(std::move(items));
}

size_t checked_position(Trace& t, Sym sequence, Py_ssize_t position) {
  const Py_ssize_t length = t.length(sequence);
  if (position < -length || position >= length) raise_error(t, PyExc_IndexError);
  return position < 0 ? position + length : position;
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

Sym get(Trace& t, Args& args) {
  if (t.type_of(args[1]) != &PySlice_Type) {
    return t.item(args[0], checked_position(t, args[0], index_of(t, args[1])));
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
    const size_t position = checked_position(t, list, index_of(t, args[1]));
    t.splice(list, position, position + 1, value != nullptr ? Syms{value} : Syms{});
    return t.none();
  }
  const Syms items = value != nullptr ? collect(t, get_iter(t, value)) : Syms{};
  const Span span = span_of(t, list, args[1]);
  if (span.step != 1) refuse("changing a slice with a step");
  t.splice(list, span.start, span.start + span.count, items);
  return t.none();
}

Sym iterate(Trace& t, Args& args) {
  PyTypeObject* const type = owner(args) == &PyList_Type ? &PyListIter_Type : &PyTupleIter_Type;
  return make_iterator(t, type, [&t, sequence = args[0], position = size_t{0}]() mutable {
    if (position < t.length(sequence)) return t.item(sequence, position++);
    position = SIZE_MAX;  // It stays exhausted if the list grows.
    return Sym{};
  });
}

Sym iterate_backwards(Trace& t, Args& args) {
  return make_iterator(t, &PyListRevIter_Type,
                       [&t, list = args[0], left = t.length(args[0])]() mutable {
                         if (left > t.length(list)) left = 0;
                         return left > 0 ? t.item(list, --left) : nullptr;
                       });
}

// The first position of `wanted` at or after `first`.
std::optional<size_t> find(Trace& t, Sym sequence, Sym wanted, size_t first = 0) {
  for (size_t i = first; i < t.length(sequence); ++i) {
    if (equals(t, t.item(sequence, i), wanted)) return i;
  }
  return std::nullopt;
}

size_t position_of(Trace& t, const Args& args) {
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
  if (t.type_of(args[1]) == &PyList_Type || t.same(args[0], args[1])) {
    for (const Sym item : t.items(args[1])) t.append(args[0], item);
    return t.none();
  }
  const Sym iterator = get_iter(t, args[1]);
  ask_length_hint(t, args[1]);
  while (const Sym item = next_item(t, iterator)) t.append(args[0], item);
  return t.none();
}

Sym replace_all(Trace& t, Sym list, const Syms& items) {
  t.splice(list, 0, t.length(list), items);
  return t.none();
}

Sym pop(Trace& t, Args& args) {
  const size_t position =
      checked_position(t, args[0], args.count() == 2 ? index_of(t, args[1]) : -1);
  const Sym item = t.item(args[0], position);
  t.splice(args[0], position, position + 1, {});
  return item;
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
     [](Trace& t, Args& a) { return t.integer(t.length(a[0])); }},
    {"list.__getitem__ tuple.__getitem__", 2, 2, get},
    {"list.__iter__ tuple.__iter__", 1, 1, iterate},
    {"list.__contains__ tuple.__contains__", 2, 2,
     [](Trace& t, Args& a) { return t.boolean(find(t, a[0], a[1]).has_value()); }},
    {"list.index tuple.index", 2, 2,
     [](Trace& t, Args& a) { return t.integer(position_of(t, a)); }},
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
    {"list.__reversed__", 1, 1, iterate_backwards},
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
       const size_t position = position_of(t, a);
       t.splice(a[0], position, position + 1, {});
       return t.none();
     }},
    {"list.clear", 1, 1, [](Trace& t, Args& a) { return replace_all(t, a[0], {}); }},
    {"list.copy", 1, 1, [](Trace& t, Args& a) { return t.make_list(t.items(a[0])); }},
    {"list.reverse", 1, 1,
     [](Trace& t, Args& a) {
       const Syms items = t.items(a[0]);
       return replace_all(t, a[0], {items.rbegin(), items.rend()});
     }},
    {"list.sort", 1, 1, sort, kKeywords},
    {"sorted", 1, 1, [](Trace& t, Args& a) { return t.make_list(sorted(t, collect(t, a[0]), a)); },
     kKeywords},
};

}  // namespace

std::span<const Model> sequence_models() { return kModels; }

}  // namespace dy2st::bytecode
