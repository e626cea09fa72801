// copy.deepcopy of plain data. Its own code goes by id(), which a new object does not have.
#include <algorithm>
#include <unordered_map>

#include "bytecode/models/model.h"

namespace dy2st::bytecode {
namespace {

// As torch's dtypes are, which makes each its own copy.
bool is_found_by_name(PyObject* object) {
  return PyUnicode_Check(Ref::checked(PyObject_CallMethodNoArgs(object, "__reduce__"_s)).get());
}

class Copier {
 public:
  explicit Copier(Trace& trace) : t(trace) {}

  Sym copy(Sym object) {
    const Nesting nesting(t);
    t.count_step(false);
    if (is_atom(object)) return object;
    // Guards that two which differ now always do.
    const Sym original = t.for_writing(object);
    if (const auto found = copies_.find(original); found != copies_.end()) return found->second;
    PyTypeObject* const type = t.type_of(object);
    if (type == &PyDict_Type) return copy_entries(object, copies_[original] = t.make_dict());
    if (type != &PyList_Type) return copy_instance(original);
    const Sym list = copies_[original] = t.make_list({});
    for (const Sym item : t.items(object)) t.append(list, copy(item));
    return list;
  }

 private:
  bool is_atom(Sym object) {
    PyTypeObject* const type = t.type_of(object);
    if (type == &PyFunction_Type || type == &PyCFunction_Type || t.is_a(object, &PyType_Type))
      return true;
    const Nesting nesting(t);
    if (type == &PyTuple_Type)
      return std::ranges::all_of(t.items(object), [&](Sym item) { return is_atom(item); });
    if (!t.framework.is_constant_type(type)) return t.is_constant_type(type);
    PyObject* const value = t.constant_of(object);
    if (value == nullptr || !is_found_by_name(value))
      refuse(std::string("a copy of a ") + type->tp_name);
    return true;
  }

  Sym copy_entries(Sym from, Sym to) {
    for_each_entry(t, from, [&](Sym key, Sym value) {
      const Sym item = copy(value);
      t.dict_set(to, copy(key), item);
    });
    return to;
  }

  bool is_plain(Sym object) {
    PyTypeObject* const type = t.type_of(object);
    for (PyObject* name :
         {"__reduce_ex__"_s, "__reduce__"_s, "__getstate__"_s, "__new__"_s, "__getnewargs__"_s,
          "__getnewargs_ex__"_s, "__slots__"_s, "__setstate__"_s, "__deepcopy__"_s}) {
      if (t.lookup(type, name) != t.lookup(&PyBaseObject_Type, name)) return false;
    }
    static PyObject* const reducers = import_module("copyreg").attr("dispatch_table").release();
    return type->tp_new == PyBaseObject_Type.tp_new && frame_hook::has_instance_dicts(type) &&
           t.dict_get(t.fixed(reducers), t.fixed(type)) == nullptr &&
           find_attr(t, object, "__deepcopy__"_s) == nullptr &&
           t.type_of(get_attr(t, object, "__reduce_ex__"_s)) == &PyCFunction_Type;
  }

  Sym copy_instance(Sym object) {
    const Sym cls = t.fixed(t.type_of(object));
    if (!is_plain(object)) refuse(std::string("a copy of a ") + object->type->tp_name);
    const Sym made = copies_[object] = call(t, class_get_attr(t, cls, "__new__"_s), {{cls}});
    const Sym state = t.instance_dict(object, false);
    if (state == nullptr || t.dict_length(state) == 0) return made;
    const Sym copied = copy_entries(state, t.make_dict());
    if (find_attr(t, made, "__setstate__"_s) != nullptr) refuse("a copy that sets its own state");
    const Sym attributes = get_attr(t, made, "__dict__"_s);
    for_each_entry(t, copied, [&](Sym key, Sym value) { t.dict_set(attributes, key, value); });
    return made;
  }

  Trace& t;
  std::unordered_map<Sym, Sym> copies_;
};

}  // namespace

Sym deep_copy(Trace& t, Sym object) { return Copier(t).copy(object); }

}  // namespace dy2st::bytecode
