// The iterator protocol. An iterator made in the trace is a C++ closure, and is never built.
#include "bytecode/protocol.h"

namespace dy2st::bytecode {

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
  if (const Sym iterator = call_special(t, iterable, "__iter__"_s)) {
    if (t.lookup(t.type_of(iterator), "__next__"_s) == nullptr) raise_error(t, PyExc_TypeError);
    return iterator;
  }
  if (t.lookup(type, "__getitem__"_s) == nullptr) raise_error(t, PyExc_TypeError);
  if ((type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE) != 0) refuse("iterating by subscripts");
  return make_iterator(t, &PySeqIter_Type, [&t, iterable, position = 0]() mutable {
    return unless_raises(t, PyExc_StopIteration, [&] {
      return unless_raises(t, PyExc_IndexError,
                           [&] { return get_item(t, iterable, t.integer(position++)); });
    });
  });
}

Sym next_item(Trace& t, Sym iterator) {
  const Nesting nesting(t);
  t.count_step(false);
  if (iterator->next) return iterator->next();
  const Sym method = t.lookup(t.type_of(iterator), "__next__"_s);
  if (method == nullptr) raise_error(t, PyExc_TypeError);
  if (t.type_of(method) == &PyWrapperDescr_Type) {
    refuse(std::string("the next item of a ") + iterator->type->tp_name,
           reason_to_step(iterator->type));
  }
  return unless_raises(t, PyExc_StopIteration,
                       [&] { return call_special(t, iterator, "__next__"_s); });
}

Syms collect(Trace& t, Sym iterable) {
  const Sym iterator = get_iter(t, iterable);
  Syms items;
  while (const Sym item = next_item(t, iterator)) items.push_back(item);
  return items;
}

}  // namespace dy2st::bytecode
