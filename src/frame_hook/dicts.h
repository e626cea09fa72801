// Dict lookups for guards, which must be quick and must not call a key's Python __eq__.
#pragma once

#include <Python.h>

#include <cstdint>

namespace dy2st::frame_hook {

// The start of CPython's struct, which a table of indices and then the entries follow.
struct DictKeys {
  static constexpr uint8_t kGeneral = 0;  // Any other kind has only exact strs.

  template <class T>
  const T* indices() const {
    return reinterpret_cast<const T*>(this + 1);
  }
  template <class Entry>
  const Entry* entries() const {
    return reinterpret_cast<const Entry*>(indices<char>() + (size_t{1} << log2_index_bytes));
  }

  Py_ssize_t references;
  uint8_t log2_size, log2_index_bytes, kind;
  uint32_t version;
  Py_ssize_t usable, entry_count;
};

// The places at which CPython looks for a hash, in order.
struct DictProbe {
  static constexpr Py_ssize_t kEmpty = -1;  // Any other negative index is a deleted entry.

  DictProbe(const DictKeys& keys, Py_hash_t hash)
      : keys(keys),
        hash(hash),
        mask((size_t{1} << keys.log2_size) - 1),
        perturb(hash),
        slot(perturb & mask) {}

  Py_ssize_t index() const {
    return keys.log2_size < 8    ? keys.indices<int8_t>()[slot]
           : keys.log2_size < 16 ? keys.indices<int16_t>()[slot]
           : keys.log2_size < 32 ? keys.indices<int32_t>()[slot]
                                 : keys.indices<int64_t>()[slot];
  }
  void advance() {
    perturb >>= 5;
    slot = (slot * 5 + perturb + 1) & mask;
  }

  const DictKeys& keys;
  const Py_hash_t hash;
  const size_t mask;
  size_t perturb, slot;
};

// What a lookup gives where only a key's own __eq__ could answer. It is never a dict's value.
inline PyObject* dict_is_unsure() {
  static PyObject marker{};
  return &marker;
}

// The value, null or dict_is_unsure(), for a key that is known to hash without an error.
PyObject* find_key(PyObject* dict, PyObject* key);

// The same with no call, for a key with this hash that is equal to no other object.
PyObject* find_object(PyObject* dict, PyObject* key, Py_hash_t hash);

struct NameEntry {
  PyObject *key, *value;
};
constexpr size_t kValuesHeader = PY_MINOR_VERSION >= 13 ? 1 : 0;  // In words.
inline Py_hash_t hash_of_name(PyObject* name) {
  return reinterpret_cast<PyASCIIObject*>(name)->hash;
}

// The same with no call, for an exact str whose hash is computed.
inline PyObject* find_name(PyObject* object, PyObject* name) {
  const auto* dict = reinterpret_cast<PyDictObject*>(object);
  const auto* keys = reinterpret_cast<const DictKeys*>(dict->ma_keys);
  if (keys->kind == DictKeys::kGeneral) return find_key(object, name);
  for (DictProbe probe(*keys, hash_of_name(name));; probe.advance()) {
    const Py_ssize_t index = probe.index();
    if (index == DictProbe::kEmpty) return nullptr;
    if (index < 0) continue;
    const NameEntry& entry = keys->entries<NameEntry>()[index];
    if (entry.key == name) {
      return dict->ma_values == nullptr
                 ? entry.value
                 : reinterpret_cast<PyObject**>(dict->ma_values)[kValuesHeader + index];
    }
    if (hash_of_name(entry.key) == probe.hash) return PyDict_GetItem(object, name);
  }
}

}  // namespace dy2st::frame_hook
