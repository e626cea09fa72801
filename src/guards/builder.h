// Collects guards while recording. Reading and guarding are one act here.
#pragma once

#include <span>
#include <tuple>
#include <unordered_map>

#include "guards/guards.h"

namespace dy2st::guards {

// Asking twice for the same thing adds nothing. A caller guards an object's type before anything
// that depends on its layout.
class Builder {
 public:
  // Root i is Source(i). Roots may be null, and are then never read.
  explicit Builder(std::span<PyObject* const> roots);

  PyObject* value(Source source) const { return values_[index(source)].get(); }

  // `keep` holds a reference. Without it, earlier guards must prove that the object is alive.
  Source fixed(PyObject* object, bool keep);

  // Each gives Source::None if the value is missing, and guards that it stays missing.
  Source field(Source object, size_t offset);
  Source list_item(Source list, size_t position);
  Source dict_item(Source dict, PyObject* constant_key);
  Source instance_dict(Source object);
  Source read(Reader reader, Source first, Source second);

  // A probe holds an object to its present state, so a second of one class adds nothing.
  Source probe(Source object, std::unique_ptr<Probe> probe);

  // Each guards that the answer stays what it is now. The first two return false if the type
  // cannot be guarded.
  bool pin_type_of(Source object);
  bool pin_type(Source type);
  void pin_address(Source object);
  void pin_identity(Source object);  // Keeps it alive only if it takes no weak reference.
  void pin_constant(Source object);
  Ref pin_call(PyObject* getter);
  bool pin_sameness(Source a, Source b);
  void pin_all_distinct(std::vector<Source> objects);
  size_t pin_length(Source sequence);
  size_t pin_dict_length(Source dict);
  void pin_dict_keys(Source dict, PyObject* constant_keys);

  Guards finish() &&;

 private:
  using Key = std::tuple<Op, Source, Source, uintptr_t>;
  struct KeyHash {
    size_t operator()(const Key& key) const;
  };

  // Null if the guard was there already.
  Guard* add(Op op, Source a, Source b, uintptr_t operand);
  Source load(Op found, Op missing, Source a, Source b, uintptr_t operand, PyObject* value);
  uintptr_t keep(PyObject* constant);

  Guards guards_;
  std::vector<Ref> values_;
  std::unordered_map<Key, size_t, KeyHash> positions_;
};

}  // namespace dy2st::guards
