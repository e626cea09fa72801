#include "frame_hook/dicts.h"

namespace dy2st::frame_hook {

PyObject* find_key(PyObject* dict, PyObject* key) {
  struct Entry {
    Py_hash_t hash;
    PyObject *key, *value;
  };
  const auto* keys =
      reinterpret_cast<const DictKeys*>(reinterpret_cast<PyDictObject*>(dict)->ma_keys);
  for (DictProbe probe(*keys, PyObject_Hash(key)); keys->kind == DictKeys::kGeneral;
       probe.advance()) {
    const Py_ssize_t index = probe.index();
    if (index == DictProbe::kEmpty) break;
    if (index < 0) continue;
    const Entry& entry = keys->entries<Entry>()[index];
    if (entry.key == key) return entry.value;
    // An int enum is compared by int's own slot, which runs no Python code.
    const PyTypeObject* const type = Py_TYPE(entry.key);
    if (entry.hash == probe.hash && (type->tp_flags & Py_TPFLAGS_HEAPTYPE) != 0 &&
        type->tp_richcompare != PyLong_Type.tp_richcompare &&
        type->tp_richcompare != PyUnicode_Type.tp_richcompare &&
        type->tp_richcompare != PyTuple_Type.tp_richcompare &&
        type->tp_richcompare != PyBaseObject_Type.tp_richcompare) {
      return dict_is_unsure();
    }
  }
  return PyDict_GetItem(dict, key);
}

}  // namespace dy2st::frame_hook
