// Looks a name up in a dict with no call, which is most of what guards do.
#pragma once

#include <Python.h>

#include <cstdint>

namespace dy2st::frame_hook {

// PyDict_GetItem, for a key that is an exact str with its hash computed.
inline PyObject* find_name(PyObject* object, PyObject* name) {
  // The start of CPython's struct, which a table of indices and then the entries follow.
  struct Keys {
    Py_ssize_t references;
    uint8_t log2_size, log2_index_bytes, kind;
    uint32_t version;
    Py_ssize_t usable, entry_count;
  };
  struct Entry {
    PyObject *key, *value;
  };
  constexpr int kGeneralKeys = 0, kEmpty = -1, kPerturbShift = 5;
  constexpr size_t kValuesHeader = PY_MINOR_VERSION >= 13 ? 1 : 0;
  const auto hash_of = [](PyObject* key) { return reinterpret_cast<PyASCIIObject*>(key)->hash; };

  const auto* dict = reinterpret_cast<PyDictObject*>(object);
  const auto* keys = reinterpret_cast<const Keys*>(dict->ma_keys);
  if (keys->kind == kGeneralKeys || keys->log2_size > 15) return PyDict_GetItem(object, name);
  const auto* indices = reinterpret_cast<const int8_t*>(keys + 1);
  const auto* entries =
      reinterpret_cast<const Entry*>(indices + (size_t{1} << keys->log2_index_bytes));
  const size_t mask = (size_t{1} << keys->log2_size) - 1;
  for (size_t perturb = hash_of(name), slot = perturb & mask;;
       perturb >>= kPerturbShift, slot = (slot * 5 + perturb + 1) & mask) {
    const int index =
        keys->log2_size < 8 ? indices[slot] : reinterpret_cast<const int16_t*>(indices)[slot];
    if (index == kEmpty) return nullptr;
    if (index < 0) continue;
    if (entries[index].key == name) {
      return dict->ma_values == nullptr
                 ? entries[index].value
                 : reinterpret_cast<PyObject**>(dict->ma_values)[kValuesHeader + index];
    }
    if (hash_of(entries[index].key) == hash_of(name)) return PyDict_GetItem(object, name);
  }
}

}  // namespace dy2st::frame_hook
