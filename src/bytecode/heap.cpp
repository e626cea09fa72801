// The heap's values, types, identities and fields.
#include "bytecode/heap.h"

#include <algorithm>
#include <cmath>

#include "bytecode/actions.h"
#include "bytecode/limits.h"
#include "frame_hook/names.h"

namespace dy2st::bytecode {
namespace {

using guards::Source;

bool is_immutable(PyTypeObject* type) { return (type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE) != 0; }

Ref read_gradient(PyObject* leaf, PyObject*) {
  return Ref::checked(PyObject_GenericGetAttr(leaf, "grad"_s));
}

Sym* find_field(Sym object, size_t offset) {
  const auto found = std::ranges::find(object->fields, offset, &std::pair<size_t, Sym>::first);
  return found == object->fields.end() ? nullptr : &found->second;
}

}  // namespace

bool has_observable_end(const Framework& framework, PyObject* object) {
  PyTypeObject* const type = Py_TYPE(object);
  if (PyCode_Check(object) || PyType_Check(object) || PyCFunction_Check(object))
    return false;  // Guards refer to these weakly.
  return (type->tp_finalize != nullptr && !framework.is_tensor_type(type)) ||
         frame_hook::has_weak_references(object);
}

// A finalizer has to run at the write that drops its object, not at the end of the segment.
void Heap::check_dropped(PyObject* old_value) {
  if (old_value != nullptr && has_observable_end(framework, old_value)) {
    refuse(std::string("what may be the end of a ") + Py_TYPE(old_value)->tp_name);
  }
}

// Nothing can look between two effects, so only the last value need be stored, or even computed.
void Heap::note_store(Effect store, size_t& earlier) {
  if (earlier != 0) {
    effects[earlier - 1].operands.back() = store.operands.back();
  } else {
    effects.push_back(std::move(store));
    earlier = effects.size();
  }
}

Sym Heap::from(Source source) {
  if (source == Source::None || guards.value(source) == nullptr) return nullptr;
  if (by_source_.size() <= index(source)) by_source_.resize(index(source) + 1);
  Sym& object = by_source_[index(source)];
  if (object == nullptr) {
    object = &objects_.emplace_back();
    object->real = Ref::borrow(guards.value(source));
    object->source = source;
  }
  return object;
}

Sym Heap::known(PyObject* real) {
  Sym& object = known_[real];
  if (object == nullptr) {
    object = &objects_.emplace_back();
    object->real = Ref::borrow(real);
    object->is_fixed = true;
  }
  return object;
}

Sym Heap::constant(PyObject* immutable) {
  const Sym object = known(immutable);
  object->is_constant = true;
  return object;
}

Sym Heap::fixed(PyObject* object) { return object == nullptr ? nullptr : known(object); }

Sym Heap::make(PyTypeObject* type, Action action, Syms parts) {
  const Sym object = &objects_.emplace_back();
  object->type = type;
  object->action = action;
  object->parts = std::move(parts);
  object->born = checkpoint;
  object->serial = objects_.size();
  return object;
}

Sym Heap::assumed(bool answer) {
  const Sym object = &objects_.emplace_back();
  object->real = boolean(answer)->real;
  object->is_fixed = object->is_constant = object->is_varying = true;
  return object;
}

Source Heap::source_of(Sym real) {
  if (real->source == Source::None)
    real->source = guards.fixed(real->real.get(), real->is_constant);
  return real->source;
}

PyTypeObject* Heap::type_of(Sym object) {
  if (object->type != nullptr) return object->type;
  if (is_choice(object))
    refuse("a value whose type depends on a tensor's value", Reason::ValueExit);
  PyTypeObject* const type = Py_TYPE(object->real.get());
  // A module's __class__ can be assigned although its type is immutable.
  if (!object->is_fixed || !is_immutable(type) || type == &PyModule_Type) {
    if (!guards.pin_type_of(source_of(object))) refuse("a class that has changed too often");
    pinned_types_.insert(type);
    met_tensor |= framework.is_tensor_type(type);
  }
  return object->type = type;
}

void Heap::pin_type(PyTypeObject* type) {
  if (is_immutable(type) || !pinned_types_.insert(type).second) return;
  if (!guards.pin_type(source_of(fixed(type)))) refuse("a class that has changed too often");
}

PyTypeObject* Heap::as_class(Sym object) {
  if (!object->real || !PyType_Check(object->real.get())) {
    type_of(object);
    return nullptr;
  }
  auto* const type = reinterpret_cast<PyTypeObject*>(object->real.get());
  if (!object->is_fixed) {
    if (!guards.pin_type(object->source)) refuse("a class that has changed too often");
    pinned_types_.insert(type);
    object->is_fixed = true;
  }
  pin_type(type);
  return type;
}

Sym Heap::lookup(PyTypeObject* type, PyObject* name) {
  pin_type(type);
  PyObject* const found = frame_hook::find_in_mro(type, name);
  const bool is_data = ahead && found != nullptr && Py_TYPE(found)->tp_descr_get == nullptr &&
                       !is_immutable(type) && !text_of(name).starts_with("__");
  return is_data ? unless_it_may_change(fixed(type), fixed(found)) : fixed(found);
}

Sym Heap::lookup_after(PyTypeObject* type, PyTypeObject* last_skipped, PyObject* name) {
  pin_type(type);
  bool searching = false;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(type->tp_mro); ++i) {
    auto* const base = reinterpret_cast<PyTypeObject*>(PyTuple_GET_ITEM(type->tp_mro, i));
    if (PyObject* found =
            searching ? PyDict_GetItem(frame_hook::dict_of_type(base), name) : nullptr) {
      return fixed(found);
    }
    searching |= base == last_skipped;
  }
  return nullptr;
}

bool Heap::same(Sym a, Sym b) {
  if (a == b) return true;
  if (!a->real || !b->real) {
    const auto may_be_either = [&](Sym made, Sym other) {
      return !made->real && is_constant_type(type_of(made)) && type_of(other) == made->type;
    };
    if ((a->is_copy || b->is_copy) && type_of(a) == type_of(b)) {
      throw Unconvertible{std::string("the identity of a merged ") + a->type->tp_name + " matters"};
    }
    // There are just two objects of NumPy's bool.
    const auto may_be_that_bool = [&](Sym made, Sym other) {
      return !made->real && std::string_view(type_of(made)->tp_name) == "numpy.bool" &&
             type_of(other) == made->type;
    };
    if (may_be_one_tensor(a, b) || may_be_that_bool(a, b) || may_be_that_bool(b, a))
      throw graph::Undecided();
    if (!may_be_either(a, b) && !may_be_either(b, a)) return false;
    for (const Sym side : {a, b}) constant_of(side);
  }
  if (a->is_fixed && b->is_fixed) return a->real.get() == b->real.get();
  if (a->type != nullptr && Py_TYPE(b->real.get()) != a->type && (b->is_fixed || b->type)) {
    return false;
  }
  return guards.pin_sameness(source_of(a), source_of(b));
}

PyObject* Heap::identity_of(Sym real) {
  if (!real->is_fixed) guards.pin_identity(real->source);
  real->is_fixed = true;
  return real->real.get();
}

PyObject* Heap::address_of(Sym real) {
  if (!real->is_fixed) guards.pin_address(real->source);
  return real->real.get();
}

bool Heap::is_constant_type(PyTypeObject* type) const {
  return type == &PyUnicode_Type || type == &PyLong_Type || type == &PyBool_Type ||
         type == &PyFloat_Type || type == Py_TYPE(Py_None) || type == &PyRange_Type ||
         type == &PyBytes_Type || type == &PyComplex_Type || type == &PyCode_Type ||
         type == &PyEllipsis_Type || type == Py_TYPE(Py_NotImplemented) ||
         framework.is_constant_type(type);
}

bool Heap::is_deeply_constant(PyObject* object) const {
  size_t budget = kMaxConstantItems;
  const auto visit = [&](const auto& self, PyObject* part, int depth) -> bool {
    if (!PyTuple_CheckExact(part)) {
      // Comparing tuples tells one NaN from another.
      const bool is_nan = PyFloat_CheckExact(part) && std::isnan(PyFloat_AS_DOUBLE(part));
      return is_constant_type(Py_TYPE(part)) && (depth == 0 || !is_nan);
    }
    const std::span items(&PyTuple_GET_ITEM(part, 0), PyTuple_GET_SIZE(part));
    if (depth == kMaxNesting || items.size() > budget) return false;
    budget -= items.size();
    return std::ranges::all_of(items, [&](PyObject* item) { return self(self, item, depth + 1); });
  };
  return visit(visit, object, 0);
}

PyObject* Heap::constant_of(Sym object) {
  if (!object->real && is_constant_type(type_of(object))) {
    Ref value = forced(object);
    *object = {
        .type = object->type, .real = std::move(value), .is_fixed = true, .is_constant = true};
  }
  PyObject* const real = object->real.get();
  if (real == nullptr) return nullptr;
  if (!is_deeply_constant(real)) {
    type_of(object);
    return nullptr;
  }
  if (PyCode_Check(real)) return identity_of(object);
  if (!object->is_constant && !object->is_fixed) guards.pin_constant(object->source);
  object->is_constant = true;
  object->type = Py_TYPE(real);
  return real;
}

PyObject* Heap::number_or_text_of(Sym object) {
  if (PyObject* exact = constant_of(object)) return exact;
  PyObject* const real = object->real.get();
  if (real == nullptr || !(PyLong_Check(real) || PyFloat_Check(real) || PyUnicode_Check(real))) {
    return nullptr;
  }
  if (!object->is_fixed) guards.pin_constant(object->source);
  return real;
}

Sym Heap::read(guards::Reader reader, Sym real, Sym other) {
  return from(guards.read(reader, source_of(real), source_of(other != nullptr ? other : real)));
}

// Functions, classes and modules are taken to stay where they are.
Sym Heap::unless_it_may_change(Sym holder, Sym value) {
  if (!ahead || holder->serial >= ahead->own_serial || value == nullptr) return value;
  PyTypeObject* const type = type_of(value);
  if (type->tp_call == nullptr && !PyType_IsSubtype(type, &PyModule_Type) &&
      !framework.is_constant_type(type)) {
    refuse(std::string("a backward that reads a ") + type->tp_name + " from outside its context");
  }
  return value;
}

Sym Heap::canonical(Sym object) {
  if (ahead && object->serial < ahead->own_serial && !is_tensor(object) &&
      !is_a(object, &PyTuple_Type) && object->type != &PyDict_Type &&
      object->type != &PyCell_Type) {
    unless_it_may_change(object, object);
  }
  if (!object->real) return object;
  if (object->canonical == nullptr) {
    type_of(object);
    const auto [place, is_new] = canonical_.try_emplace(object->real.get(), object);
    if (is_new) stateful_.push_back(object);
    same(object, place->second);
    object->canonical = place->second;
  }
  return object->canonical;
}

Sym Heap::for_writing(Sym object) {
  if (ahead && object->serial < ahead->first_serial) refuse("a backward that has side effects");
  object = canonical(object);
  object->is_written = true;
  return object;
}

bool Heap::rests_on_its_reads() const {
  return std::ranges::any_of(written_lists, &Object::has_all_items) ||
         std::ranges::any_of(effects,
                             [](const Effect& effect) { return effect.action != actions::call; });
}

void Heap::pin_distinctness() {
  constexpr size_t kMaxComparedSingly = 4;
  // Objects of different types are known to differ.
  std::unordered_map<PyTypeObject*, size_t> written;
  for (const Sym object : stateful_) written[object->type] += object->is_written;
  std::vector<Source> crowd;
  for (const Sym object : stateful_) {
    if (written[object->type] > kMaxComparedSingly) {
      crowd.push_back(source_of(object));
    } else if (object->is_written) {
      for (const Sym other : stateful_) same(object, other);
    }
  }
  if (!crowd.empty()) guards.pin_all_distinct(std::move(crowd));
}

Sym Heap::field(Sym object, size_t offset, Writer writer) {
  type_of(object);
  if (writer == Writer::Anyone) object = canonical(object);
  const auto checked = [&](Sym value) {
    return writer == Writer::Anyone ? unless_it_may_change(object, value) : value;
  };
  if (const Sym* known_value = find_field(object, offset)) return checked(*known_value);
  if (offset == actions::kGradient)
    return checked(object->real ? read(read_gradient, object) : none());
  if (!object->real) return nullptr;
  if (writer == Writer::Nobody && object->is_fixed) {
    return fixed(guards::field_at(object->real.get(), offset));
  }
  return checked(from(guards.field(source_of(object), offset)));
}

void Heap::set_field(Sym object, size_t offset, Sym value) {
  object = for_writing(object);
  before_write({Place::Kind::Field, object, offset}, value);
  if (Sym* known_value = find_field(object, offset)) {
    *known_value = value;
  } else {
    object->fields.emplace_back(offset, value);
  }
  if (!object->real) return;
  PyObject* const real = object->real.get();
  check_dropped(offset == actions::kGradient ? read_gradient(real, nullptr).get()
                                             : guards::field_at(real, offset));
  note_store({actions::to_set(offset), {object, value}, offset}, field_stores_[{object, offset}]);
}

Sym Heap::instance_dict(Sym object, bool create) {
  if (object->dict != nullptr || !frame_hook::has_instance_dicts(type_of(object))) {
    return object->dict;
  }
  if (!object->real && !create) return nullptr;
  if (!object->real) {
    if (object->is_shared) refuse("the attributes of a tensor that a branch or a loop has merged");
    object->dict = make(&PyDict_Type, actions::instance_dict, {object});
    object->dict->serial = object->serial;
    return object->dict;
  }
  object->dict = from(guards.instance_dict(source_of(object)));
  if (object->dict == nullptr && create) {
    refuse(std::string("the first attribute of a ") + object->type->tp_name);
  }
  return object->dict;
}

}  // namespace dy2st::bytecode
