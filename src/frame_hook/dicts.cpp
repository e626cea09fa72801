#include "frame_hook/dicts.h"

namespace dy2st::frame_hook {

namespace {

// Gives up at another key with the same hash for which `is_in_doubt` holds.
PyObject* search(PyObject* dict, PyObject* key, Py_hash_t hash, bool (*is_in_doubt)(PyObject*)) {
  struct Entry {
    Py_hash_t hash;
    PyObject *key, *value;
  };
  const auto* keys =
      reinterpret_cast<const DictKeys*>(reinterpret_cast<PyDictObject*>(dict)->ma_keys);
  if (keys->kind != DictKeys::kGeneral) return nullptr;
  for (DictProbe probe(*keys, hash);; probe.advance()) {
    const Py_ssize_t index = probe.index();
    if (index == DictProbe::kEmpty) return nullptr;
    if (index < 0) continue;
    const Entry& entry = keys->entries<Entry>()[index];
    if (entry.key == key) return entry.value;
    if (entry.hash == hash && is_in_doubt(entry.key)) return dict_is_unsure();
  }
}

// An int enum is compared by int's own slot, which runs no Python code.
bool has_own_equality(PyObject* key) {
  const PyTypeObject* const type = Py_TYPE(key);
  return (type->tp_flags & Py_TPFLAGS_HEAPTYPE) != 0 &&
         type->tp_richcompare != PyLong_Type.tp_richcompare &&
         type->tp_richcompare != PyUnicode_Type.tp_richcompare &&
         type->tp_richcompare != PyTuple_Type.tp_richcompare &&
         type->tp_richcompare != PyBaseObject_Type.tp_richcompare;
}

}  // namespace

PyObject* find_key(PyObject* dict, PyObject* key) {
  PyObject* const found = search(dict, key, PyObject_Hash(key), has_own_equality);
  return found != nullptr ? found : PyDict_GetItem(dict, key);
}

PyObject* find_object(PyObject* dict, PyObject* key, Py_hash_t hash) {
  return search(dict, key, hash, [](PyObject*) { return true; });
}

}  // namespace dy2st::frame_hook
