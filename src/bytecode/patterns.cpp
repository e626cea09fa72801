// The patterns of `match`.
#include "bytecode/protocol.h"

namespace dy2st::bytecode {

// Registering with an abstract class sets these flags, and leaves the class's version as it is.
Sym match_kind(Trace& t, Sym subject, unsigned long type_flag) {
  const auto read_flags = [](PyObject* type, PyObject*) {
    const unsigned long flags = reinterpret_cast<PyTypeObject*>(type)->tp_flags;
    return Ref::checked(PyLong_FromLong(flags & (Py_TPFLAGS_MAPPING | Py_TPFLAGS_SEQUENCE)));
  };
  return t.boolean((index_of(t, t.read(read_flags, t.fixed(t.type_of(subject)))) & type_flag) != 0);
}

Sym match_keys(Trace& t, Sym subject, Sym keys) {
  const Sym seen = t.make_dict(), missing = call(t, t.fixed(&PyBaseObject_Type), {});
  Syms values;
  for (const Sym key : t.items(keys)) {
    if (t.dict_get(seen, key) != nullptr) raise_error(t, PyExc_ValueError);
    t.dict_set(seen, key, key);
    values.push_back(call(t, get_attr(t, subject, "get"_s), {{key, missing}}));
    if (values.back() == missing) return t.none();
  }
  return t.make_tuple(std::move(values));
}

Sym match_class(Trace& t, Sym subject, Sym cls, size_t positional, Sym keywords) {
  constexpr unsigned long kMatchesSelf = 1UL << 22;  // As int(x) and str(x) do.
  PyTypeObject* const type = t.as_class(cls);
  if (type == nullptr) raise_error(t, PyExc_TypeError);
  if (!is_instance(t, subject, cls)) return t.none();

  Syms values, names;
  if (const Sym declared = positional > 0 ? find_attr(t, cls, "__match_args__"_s) : nullptr) {
    if (t.type_of(declared) != &PyTuple_Type || t.length(declared) < positional)
      raise_error(t, PyExc_TypeError);
    for (size_t i = 0; i < positional; ++i) names.push_back(t.item(declared, i));
  } else if (positional > 0) {
    if (positional > 1 || (type->tp_flags & kMatchesSelf) == 0) raise_error(t, PyExc_TypeError);
    values.push_back(subject);
  }
  for (const Sym name : t.items(keywords)) names.push_back(name);

  const Sym seen = t.make_dict();
  for (const Sym name : names) {
    if (t.dict_get(seen, name_of(t, name)) != nullptr) raise_error(t, PyExc_TypeError);
    t.dict_set(seen, name, name);
    values.push_back(find_attr(t, subject, name_of(t, name)));
    if (values.back() == nullptr) return t.none();
  }
  return t.make_tuple(std::move(values));
}

}  // namespace dy2st::bytecode
