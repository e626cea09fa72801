// What a dict lookup reads on its way, so that generated code can repeat it without probing.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "frame_hook/ref.h"

namespace dy2st::frame_hook {

struct NamePath {
  // An integer in the dict's keys. It may be read only if those before it were as expected.
  struct Field {
    size_t offset, bytes;
    int64_t value;
  };

  std::vector<Field> fields;
  std::vector<Ref> keys;  // Whose addresses are among the values.
  bool has_own_values;    // Whether ma_values is set.
  // Into ma_values if it is, and else into the keys. Nothing if the name has no entry.
  std::optional<size_t> value_offset;
};

// For an exact str whose hash is computed. Nothing if the dict may have keys of other types.
std::optional<NamePath> path_of_name(PyObject* object, PyObject* name);

}  // namespace dy2st::frame_hook
