// The iterator protocol. An iterator made in the trace is a C++ closure. Unless it is counted, it
// is never built.
#include "bytecode/counted.h"
#include "bytecode/joins.h"
#include "bytecode/numbers.h"
#include "frame_hook/iterators.h"

namespace dy2st::bytecode {
namespace {

// The next item of one of CPython's own iterators, or null at its end. Nothing if only the real
// next() can tell, or if the trace has taken an item of it already: a loop over a real iterator
// is not unrolled, so that one segment serves every trip.
std::optional<Sym> peek(Trace& t, Sym iterator) {
  const Nesting nesting(t);
  PyTypeObject* const type = t.type_of(iterator);
  if (t.canonical(iterator)->is_written) return std::nullopt;
  t.for_writing(iterator);
  const auto is_written = [&](size_t container) {
    const Sym found = t.field(iterator, container, Writer::Others);
    return found != nullptr && t.canonical(found)->is_written;
  };
  if (type == &PyRangeIter_Type) return t.read(frame_hook::peek_range, iterator);
  if (type == &PyTupleIter_Type ||
      (type == &PyListIter_Type && !is_written(frame_hook::kSequenceOfIterator))) {
    return t.read(frame_hook::peek_sequence, iterator);
  }
  if (type == &PyDictIterKey_Type || type == &PyDictIterValue_Type ||
      type == &PyDictIterItem_Type) {
    if (is_written(frame_hook::kDictOfIterator) ||
        !t.read(frame_hook::if_dict_is_unchanged, iterator))
      return std::nullopt;
    return t.read(frame_hook::peek_dict, iterator);
  }
  if (type == &PyEnum_Type) {
    const Sym count = t.read(frame_hook::peek_count, iterator);
    const auto item = peek(t, t.field(iterator, frame_hook::kIteratorOfEnumerate, Writer::Nobody));
    if (count == nullptr || !item) return std::nullopt;
    return *item != nullptr ? t.make_tuple({count, *item}) : nullptr;
  }
  if (type != &PyZip_Type) return std::nullopt;
  Syms items;
  for (const Sym part : t.items(t.field(iterator, frame_hook::kIteratorsOfZip, Writer::Nobody))) {
    items.push_back(peek(t, part).value_or(nullptr));
    if (items.back() == nullptr) return std::nullopt;  // A strict zip may raise at its end.
  }
  return items.empty() ? nullptr : t.make_tuple(std::move(items));
}

Ref advance(std::span<PyObject* const> operands, size_t) {
  return Ref::steal(PyIter_Next(operands[0]));
}

}  // namespace

Sym make_iterator(Trace& t, PyTypeObject* type, std::function<Sym()> next) {
  const Sym iterator = t.make(type);
  iterator->next = std::move(next);
  return iterator;
}

Sym iterate_over(Trace& t, PyTypeObject* type, Syms items) {
  return make_iterator(t, type, [items = std::move(items), position = size_t{0}]() mutable {
    return position < items.size() ? items[position++] : nullptr;
  });
}

Reason reason_to_step(PyTypeObject* type) {
  const bool may_run_python = type == &PyGen_Type || type == &PyMap_Type ||
                              type == &PyFilter_Type || type == &PySeqIter_Type ||
                              (type->tp_flags & Py_TPFLAGS_HEAPTYPE) != 0;
  return may_run_python ? Reason::Break : Reason::ValueExit;
}

Sym get_iter(Trace& t, Sym iterable) {
  PyTypeObject* const type = t.type_of(iterable);
  if (type->tp_iter == PyObject_SelfIter) return iterable;
  if (is_plain_array(t, iterable)) return iterate_array(t, iterable);
  if (const Sym iterator = call_special(t, iterable, "__iter__"_s)) {
    if (t.lookup(t.type_of(iterator), "__next__"_s) == nullptr) raise_error(t, PyExc_TypeError);
    return iterator;
  }
  if (t.lookup(type, "__getitem__"_s) == nullptr) raise_error(t, PyExc_TypeError);
  if ((type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE) != 0) refuse("iterating by subscripts");
  return make_iterator(t, &PySeqIter_Type, [&t, iterable, position = 0]() mutable {
    if (position < 0) return Sym{};
    const Sym item = unless_raises(t, PyExc_StopIteration, [&] {
      return unless_raises(t, PyExc_IndexError,
                           [&] { return get_item(t, iterable, t.integer(position)); });
    });
    position = item != nullptr ? position + 1 : -1;
    return item;
  });
}

Sym next_item(Trace& t, Sym iterator) {
  const Nesting nesting(t);
  t.count_step(false);
  if (iterator->next && !iterator->counted) t.before_advancing(iterator);
  if (iterator->next) return iterator->next();
  if (const Counted* counted = iterator->real ? t.canonical(iterator)->counted.get() : nullptr) {
    return truth(t, counted->has_next()) ? counted->take() : nullptr;
  }
  const Sym method = t.lookup(t.type_of(iterator), "__next__"_s);
  if (method == nullptr) raise_error(t, PyExc_TypeError);
  if (t.type_of(method) == &PyWrapperDescr_Type) {
    t.before_other_write(iterator);
    if (const std::optional<Sym> item = iterator->real ? peek(t, iterator) : std::nullopt) {
      t.add_effect({advance, {iterator}});
      return *item;
    }
    refuse(std::string("the next item of a ") + iterator->type->tp_name,
           reason_to_step(iterator->type));
  }
  return unless_stopped(t, [&] { return call_special(t, iterator, "__next__"_s); });
}

Sym unless_stopped(Trace& t, const std::function<Sym()>& body) {
  try {
    return body();
  } catch (const Raised& raised) {
    if (!t.is_a(raised.exception, reinterpret_cast<PyTypeObject*>(PyExc_StopIteration))) throw;
    // next() would let this very exception through.
    if (as_object(raised.exception->type) != PyExc_StopIteration)
      refuse("a subclass of StopIteration");
    return nullptr;
  }
}

Sym any_item(Trace& t, Sym iterator, const std::function<Sym(Sym)>& test) {
  while (const Sym item = next_item(t, iterator)) {
    const Sym passes = test(item);
    if (!is_late(passes) && !truth(t, passes)) continue;
    Sym rest = t.boolean(true);
    if (is_late(passes)) t.branch(~*passes->value, [&] { rest = any_item(t, iterator, test); });
    return select(t, value_of(t, passes), t.boolean(true), rest);
  }
  return t.boolean(false);
}

void ask_length_hint(Trace& t, Sym iterable) {
  for (PyObject* name : {"__len__"_s, "__length_hint__"_s}) {
    const Sym method = t.lookup(t.type_of(iterable), name);
    if (method == nullptr) continue;
    if (t.type_of(method) == &PyWrapperDescr_Type || method->type == &PyMethodDescr_Type) return;
    const Sym hint =
        unless_raises(t, PyExc_TypeError, [&] { return call_special(t, iterable, name); });
    if (hint == nullptr || t.type_of(hint) != &PyLong_Type || index_of(t, hint) < 0)
      refuse("an odd length hint");
    return;
  }
}

Syms collect(Trace& t, Sym iterable, bool is_for_tuple) {
  const Sym iterator = get_iter(t, iterable);
  if (!is_for_tuple || PY_MINOR_VERSION < 14) ask_length_hint(t, iterable);
  Syms items;
  while (const Sym item = next_item(t, iterator)) items.push_back(item);
  return items;
}

}  // namespace dy2st::bytecode
