#include "frame_hook/name_paths.h"

#include <bit>

#include "frame_hook/dicts.h"

namespace dy2st::frame_hook {

std::optional<NamePath> path_of_name(PyObject* object, PyObject* name) {
  const auto* dict = reinterpret_cast<PyDictObject*>(object);
  const auto& keys = *reinterpret_cast<const DictKeys*>(dict->ma_keys);
  if (keys.kind == DictKeys::kGeneral) return std::nullopt;
  const auto offset_of = [&](PyObject* const* part) -> size_t {
    return reinterpret_cast<const char*>(part) - reinterpret_cast<const char*>(&keys);
  };
  // The size of the table settles where the indices and the entries lie.
  NamePath path{.fields = {{offsetof(DictKeys, log2_size), 1, keys.log2_size},
                           {offsetof(DictKeys, kind), 1, keys.kind}},
                .has_own_values = dict->ma_values != nullptr};
  const size_t index_bytes = std::bit_ceil(keys.log2_size / 8U + 1);
  std::vector<NamePath::Field> probes;
  for (DictProbe probe(keys, hash_of_name(name));; probe.advance()) {
    const Py_ssize_t index = probe.index();
    probes.push_back({sizeof(DictKeys) + probe.slot * index_bytes, index_bytes, index});
    if (index == DictProbe::kEmpty) break;
    if (index < 0) continue;
    const NameEntry& entry = keys.entries<NameEntry>()[index];
    const NamePath::Field key{offset_of(&entry.key), sizeof(PyObject*),
                              reinterpret_cast<int64_t>(entry.key)};
    path.keys.push_back(Ref::borrow(entry.key));
    if (PyUnicode_Compare(entry.key, name) == 0) {
      path.fields.insert(path.fields.end(), {probes.back(), key});
      path.value_offset = path.has_own_values ? (kValuesHeader + index) * sizeof(PyObject*)
                                              : offset_of(&entry.value);
      return path;
    }
    probes.push_back(key);
  }
  path.fields.insert(path.fields.end(), probes.begin(), probes.end());
  return path;
}

}  // namespace dy2st::frame_hook
