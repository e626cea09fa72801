// The heap's dicts.
#include <algorithm>
#include <cmath>

#include "bytecode/actions.h"
#include "bytecode/heap.h"
#include "frame_hook/dicts.h"
#include "frame_hook/names.h"

namespace dy2st::bytecode {
namespace {

Ref read_keys(PyObject* dict, PyObject*) {
  // An OrderedDict keeps its own order. Neither iterator can be overridden from here.
  const getiterfunc iterate = (PyODict_Check(dict) ? PyODict_Type : PyDict_Type).tp_iter;
  return Ref::checked(PySequence_Tuple(Ref::checked(iterate(dict)).get()));
}

Ref read_value(PyObject* dict, PyObject* key) { return Ref::borrow(PyDict_GetItem(dict, key)); }

// For a key whose __hash__, though written in Python, gives its address.
Ref read_value_by_address(PyObject* dict, PyObject* key) {
  PyObject* const value = frame_hook::find_object(dict, key, reinterpret_cast<Py_hash_t>(key));
  return value == frame_hook::dict_is_unsure() ? read_value(dict, key) : Ref::borrow(value);
}

bool hashes_as(PyTypeObject* type, PyTypeObject* base) {
  return type->tp_hash == base->tp_hash && type->tp_richcompare == base->tp_richcompare;
}

Key key_for(Ref token, bool is_constant) {
  const Py_hash_t hash = PyObject_Hash(token.get());
  if (hash == -1) throw PythonError();
  return {std::move(token), hash, is_constant};
}

}  // namespace

bool Key::operator==(const Key& other) const {
  return PyObject_RichCompareBool(token.get(), other.token.get(), Py_EQ) > 0;
}

Table::Entry* Table::find(const Key& key) {
  for (auto [place, end] = positions.equal_range(key.hash); place != end; ++place) {
    if (entries[place->second].key == key) return &entries[place->second];
  }
  return nullptr;
}

void Table::put(const Entry& entry) {
  Entry* const old = find(entry.key);
  if (old == nullptr && (entry.value != nullptr || !is_complete)) {
    positions.emplace(entry.key.hash, entries.size());
    entries.push_back(entry);
  }
  if (old == nullptr) return;
  old->value = entry.value;
  if (!is_complete || entry.value != nullptr) return;
  auto place = positions.equal_range(entry.key.hash).first;
  while (&entries[place->second] != old) ++place;
  positions.erase(place);
}

Sym Heap::make_dict() { return make(&PyDict_Type, actions::call, {fixed(&PyDict_Type)}); }

Key Heap::key_of(Sym object) {
  if (PyObject* value = constant_of(object)) {
    if (Py_TYPE(value)->tp_hash == PyObject_HashNotImplemented) refuse("an unhashable key");
    // NaN is found by identity alone.
    if (PyFloat_Check(value) && std::isnan(PyFloat_AS_DOUBLE(value))) refuse("NaN as a key");
    return key_for(Ref::borrow(value), true);
  }
  PyTypeObject* const type = type_of(object);
  if (hashes_as(type, &PyLong_Type) || hashes_as(type, &PyUnicode_Type)) {
    return key_for(Ref::borrow(number_or_text_of(object)), true);
  }
  if (type == &PyTuple_Type) {
    const Nesting nested(*this);
    const Syms all = items(object);
    Ref token = Ref::checked(PyTuple_New(all.size()));
    bool is_constant = true;
    for (size_t i = 0; i < all.size(); ++i) {
      Key part = key_of(all[i]);
      is_constant &= part.is_constant;
      PyTuple_SET_ITEM(token.get(), i, part.token.release());
    }
    return key_for(std::move(token), is_constant);
  }
  // A hash that Python code computes may do anything. Enums hash by name and tensors by address.
  static PyObject* const enum_hash = import_module("enum").attr("Enum").attr("__hash__").release();
  const bool by_address = type->tp_hash == PyBaseObject_Type.tp_hash;
  const bool by_identity =
      lookup(type, "__eq__"_s) == lookup(&PyBaseObject_Type, "__eq__"_s) &&
      (by_address || (object->real && lookup(type, "__hash__"_s) == fixed(enum_hash)));
  if (!by_identity && framework.family_of(type) != Family::Tensor)
    refuse(std::string("a ") + type->tp_name + " as a key");
  if (may_be_one_tensor(object, object)) throw graph::Undecided();
  // Keys have to stay different objects, just as those that are written do.
  object = object->real && as_class(object) == nullptr ? for_writing(object) : canonical(object);
  if (!object->token) {
    if (object->real) unplaced_keys_.push_back(object);
    // Where it can stand for itself, a set of such objects iterates in eager's order.
    object->token = object->real && by_identity
                        ? object->real
                        : Ref::checked(PyObject_CallNoArgs(as_object(&PyBaseObject_Type)));
    token_owners_[object->token.get()] = object;
  }
  return key_for(object->token, false);
}

Sym Heap::owner_of(PyObject* token) {
  const auto found = token_owners_.find(token);
  if (found == token_owners_.end()) return nullptr;
  for (const Sym key : std::exchange(unplaced_keys_, {})) address_of(key);
  return found->second;
}

Table& Heap::table_of(Sym dict) {
  if (!dict->table) {
    dict->table = std::make_unique<Table>();
    dict->table->is_complete = !dict->real;
  }
  return *dict->table;
}

// What the real dict holds now, unguarded.
PyObject* Heap::peek_value(Sym dict, const Key& key) {
  PyObject* const value = frame_hook::find_key(dict->real.get(), key.token.get());
  if (value == frame_hook::dict_is_unsure()) refuse("a dict with a key that has its own __eq__");
  return value;
}

Sym Heap::original_value(Sym dict, const Key& key, Sym key_object) {
  peek_value(dict, key);
  if (key.is_constant) return from(guards.dict_item(source_of(dict), key.token.get()));
  if (PyObject* const real = key_object->real.get()) {
    const bool is_by_address = family_of(key_object) == Family::Tensor &&
                               PyObject_Hash(real) == reinterpret_cast<Py_hash_t>(real);
    return read(is_by_address ? read_value_by_address : read_value, dict, key_object);
  }
  if (PyTuple_Check(key.token.get())) refuse("a new tuple of objects as a key");
  return nullptr;  // No older dict can hold an object that the trace made.
}

Sym Heap::dict_get(Sym dict, Sym key_object) {
  dict = canonical(dict);
  Table& table = table_of(dict);
  const Key key = key_of(key_object);
  if (const Table::Entry* entry = table.find(key)) return unless_it_may_change(dict, entry->value);
  if (table.is_complete) return nullptr;
  const Sym value = original_value(dict, key, key_object);
  table.put({key, key_object, value});
  return unless_it_may_change(dict, value);
}

void Heap::dict_set(Sym dict, Sym key_object, Sym value) {
  dict = for_writing(dict);
  if (dict->is_shared)
    refuse("setting an attribute of a tensor that a branch or a loop has merged");
  Table& table = table_of(dict);
  const Table::Entry entry{key_of(key_object), key_object, value};
  before_write(
      {Place::Kind::Entry, dict, static_cast<size_t>(entry.key.hash), entry.key, key_object},
      value);
  table.put(entry);
  if (!dict->real) return;
  if (!table.is_complete) table.early_writes.push_back(entry);
  check_dropped(peek_value(dict, entry.key));
  // A key that is deleted and set again moves to the end, so stores are not merged across that.
  std::vector<Table::Store>& stores = table.stores[entry.key.hash];
  auto store =
      std::ranges::find_if(stores, [&](const Table::Store& s) { return s.key == entry.key; });
  if (store == stores.end()) store = stores.insert(store, {entry.key});
  if (value == nullptr) {
    store->effect = 0;
    effects.push_back({actions::delete_item, {dict, key_object}});
  } else {
    note_store({actions::set_items, {dict, key_object, value}}, store->effect);
  }
}

Sym Heap::dict_pop(Sym dict, Sym key) {
  const Sym value = dict_get(dict, key);
  if (value != nullptr) dict_set(dict, key, nullptr);
  return value;
}

size_t Heap::dict_length(Sym dict) {
  dict = canonical(unless_it_may_change(dict, dict));
  const Table& table = table_of(dict);
  if (!table.is_complete && !table.early_writes.empty())
    check_guardable(PyDict_GET_SIZE(dict->real.get()));
  if (table.is_complete || !table.early_writes.empty()) return whole_table(dict).size();
  return guards.pin_dict_length(source_of(dict));
}

Syms Heap::original_keys(Sym dict) {
  PyObject* const real = dict->real.get();
  if (PyDict_GET_SIZE(real) == 0) {
    guards.pin_dict_length(source_of(dict));
    return {};
  }
  const Ref keys = read_keys(real, nullptr);
  if (PyODict_Check(real) || !is_deeply_constant(keys.get())) {
    const Sym tuple = read(read_keys, dict);
    constant_of(tuple);
    return items(tuple);
  }
  guards.pin_dict_keys(source_of(dict), keys.get());
  return items(constant(keys.get()));
}

const Table& Heap::whole_table(Sym dict) {
  dict = canonical(unless_it_may_change(dict, dict));
  Table& table = table_of(dict);
  if (table.is_complete) return table;
  Table whole{.is_complete = true, .stores = table.stores};
  for (const Sym key_object : original_keys(dict)) {
    const Key key = key_of(key_object);
    whole.put({key, key_object, original_value(dict, key, key_object)});
  }
  for (const Table::Entry& entry : table.early_writes) whole.put(entry);
  return table = std::move(whole);
}

}  // namespace dy2st::bytecode
