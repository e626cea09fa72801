// Sets. One made in the trace is a real set of key tokens, which CPython's own methods work on,
// so it iterates in eager's order. A real set can be read but not changed.
#include "bytecode/actions.h"
#include "bytecode/models/model.h"
#include "bytecode/numbers.h"

namespace dy2st::bytecode {
namespace {

Ref read_members(PyObject* set, PyObject*) {
  return Ref::checked(PySequence_Tuple(Ref::checked(PySet_Type.tp_iter(set)).get()));
}

Ref read_size(PyObject* set, PyObject*) {
  return Ref::checked(PyLong_FromSsize_t(PySet_GET_SIZE(set)));
}

Ref read_has(PyObject* set, PyObject* key) {
  const int found = PySet_Contains(set, key);
  if (found < 0) PyErr_Clear();
  return Ref::borrow(found > 0 ? Py_True : Py_False);
}

Ref tokens_of(Trace& t, const Syms& items) {
  std::vector<Ref> tokens;
  std::vector<PyObject*> pointers;
  for (const Sym item : items) pointers.push_back(tokens.emplace_back(t.key_of(item).token).get());
  return actions::make_tuple(pointers, 0);
}

bool is_set(Trace& t, Sym object) {
  return t.is_a(object, &PySet_Type) || t.is_a(object, &PyFrozenSet_Type);
}

// A real object that CPython's set methods treat as they would `iterable`.
Ref stand_in(Trace& t, Sym iterable) {
  if (iterable->members) return iterable->members;
  if (!is_set(t, iterable)) {
    Ref tokens = tokens_of(t, collect(t, get_iter(t, iterable)));
    if (iterable->type != &PyDict_Type) return tokens;
    // A set makes room for a dict's keys at once, which changes their order.
    return Ref::checked(
        PyObject_CallMethodOneArg(as_object(&PyDict_Type), "fromkeys"_s, tokens.get()));
  }
  check_guardable(PySet_GET_SIZE(iterable->real.get()));
  const Ref tokens = tokens_of(t, members_of(t, iterable));
  if (t.is_deeply_constant(tokens.get()) && PyAnySet_CheckExact(iterable->real.get()))
    return iterable->real;
  if (iterable->type != &PySet_Type) refuse("such a set as a whole");
  return Ref::checked(PySet_New(tokens.get()));
}

Sym apply(Trace& t, const Args& args, const std::vector<Ref>& operands) {
  std::vector<PyObject*> pointers;
  for (const Ref& operand : operands) pointers.push_back(operand.get());
  const Ref result =
      Ref::steal(PyObject_Vectorcall(args.callee, pointers.data(), pointers.size(), nullptr));
  if (!result) raise_pending_error(t);
  return !operands.empty() && result.get() == pointers[0] ? args[0] : lift(t, result.get());
}

Sym on_iterables(Trace& t, Args& args) {
  std::vector<Ref> operands;
  for (const Sym operand : args.values) {
    // A method takes its items one at a time, and may stop early or be seen half done.
    const bool is_lazy = t.type_of(operand)->tp_iternext != nullptr ||
                         PyType_HasFeature(operand->type, Py_TPFLAGS_HEAPTYPE) != 0;
    if (is_lazy && !PyType_Check(args.callee) && !is_set(t, operand))
      refuse("a set's method on an iterator");
    operands.push_back(stand_in(t, operand));
  }
  return apply(t, args, operands);
}

Sym on_sets(Trace& t, Args& args) {
  return is_set(t, args[1]) ? on_iterables(t, args) : t.not_implemented();
}

Sym on_member(Trace& t, Args& args) {
  return apply(t, args, {args[0]->members, t.key_of(args[1]).token});
}

template <Sym (*method)(Trace&, Args&)>
Sym changing(Trace& t, Args& args) {
  if (args[0]->real) refuse("changing a set from before the call");
  t.before_other_write(args[0]);
  return method(t, args);
}

Sym has(Trace& t, Args& args) {
  if (!args[0]->real) return on_member(t, args);
  if (const Sym answer = read_by_varying_key(t, read_has, args[0], args[1])) return answer;
  const Key key = t.key_of(args[1]);
  if (key.is_constant) return t.read(read_has, args[0], t.constant(key.token.get()));
  if (args[1]->real) return t.read(read_has, args[0], args[1]);
  if (PyTuple_Check(key.token.get())) refuse("a new tuple of objects as a key");
  return t.boolean(false);
}

// To add what a real set has, or to discard what it lacks, changes nothing.
template <bool wanted>
Sym ensure(Trace& t, Args& args) {
  if (args[0]->real && truth(t, has(t, args)) == wanted) return t.none();
  return changing<on_member>(t, args);
}

Sym iterate(Trace& t, Args& args) {
  if (args[0]->real) return iterate_over(t, &PySetIter_Type, members_of(t, args[0]));
  return make_iterator(t, &PySetIter_Type,
                       [&t, tokens = Ref::checked(PyObject_GetIter(args[0]->members.get()))] {
                         const Ref token = Ref::steal(PyIter_Next(tokens.get()));
                         if (PyErr_Occurred() != nullptr) raise_pending_error(t);
                         return token ? lift(t, token.get()) : nullptr;
                       });
}

constexpr Model kModels[] = {
    {"set frozenset", 0, 1, on_iterables},
    {"set.__len__", 1, 1,  // frozenset has the same function for this, and for the operators.
     [](Trace& t, Args& a) {
       return a[0]->real ? t.read(read_size, a[0]) : t.integer(PySet_GET_SIZE(a[0]->members.get()));
     }},
    {"set.__contains__ frozenset.__contains__", 2, 2, has},
    {"set.__iter__", 1, 1, iterate},
    {"set.copy set.union set.intersection set.difference set.symmetric_difference set.issubset "
     "set.issuperset set.isdisjoint frozenset.union frozenset.intersection frozenset.difference "
     "frozenset.issubset frozenset.issuperset frozenset.isdisjoint",
     1, kAny, on_iterables},
    {"set.__or__ set.__and__ set.__sub__ set.__xor__ set.__eq__ set.__ne__ set.__lt__ set.__le__ "
     "set.__gt__ set.__ge__",
     2, 2, on_sets},
    {"set.add", 2, 2, ensure<true>},
    {"set.discard", 2, 2, ensure<false>},
    {"set.remove", 2, 2, changing<on_member>},
    {"set.update set.difference_update set.intersection_update set.clear set.pop", 1, kAny,
     changing<on_iterables>},
    {"set.__ior__ set.__iand__ set.__isub__", 2, 2, changing<on_sets>},
};

}  // namespace

Sym make_set(Trace& t, Ref tokens) {
  const Sym set = t.make(&PySet_Type, actions::call, {t.fixed(&PySet_Type)});
  set->members = std::move(tokens);
  return set;
}

Syms members_of(Trace& t, Sym set) {
  if (!set->real) return t.items(lift(t, read_members(set->members.get(), nullptr).get()));
  const Sym members = t.read(read_members, set);
  t.constant_of(members);
  return t.items(members);
}

std::span<const Model> set_models() { return kModels; }

}  // namespace dy2st::bytecode
