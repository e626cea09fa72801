// Collects guards while recording. Reading and guarding are one act here.
#pragma once

#include <bit>
#include <span>
#include <tuple>
#include <unordered_map>

#include "guards/guards.h"
#include "guards/history.h"

namespace dy2st::guards {

constexpr size_t mix(size_t hash, size_t more) {
  return std::rotl(hash * 0x9e3779b97f4a7c15, 29) + more;
}

// Asking twice for the same thing adds nothing. A caller guards an object's type before anything
// that depends on its layout.
class Builder {
 public:
  // Root i is Source(i). Roots may be null, and are then never read.
  Builder(std::span<PyObject* const> roots, History& history, Dynamism dynamism);

  SizeBuilder sizes;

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

  // Whether a number, a str, or a tuple of them is likely to be another on a later run.
  bool varies(Source source);
  bool length_varies(Source list);
  // As a symbol, unless it is very large.
  std::optional<graph::Size> integer(Source exact_int, std::optional<int64_t> least = {});
  Measure size(Source tensor, size_t axis, int64_t now);
  Measure stride(Source tensor, size_t axis, int64_t now, std::optional<graph::Size> expected);

  Guards finish() &&;

 private:
  // Names a source from one recording to the next.
  struct Place {
    size_t hash;
    bool is_argument = false;  // Or an item of one.
  };

  using Key = std::tuple<Op, Source, Source, uintptr_t>;
  struct KeyHash {
    size_t operator()(const Key& key) const;
  };

  // Null if the guard was there already.
  Guard* add(Op op, Source a, Source b, uintptr_t operand);
  Source load(Op found, Op missing, Source a, Source b, uintptr_t operand, PyObject* value);
  uintptr_t keep(PyObject* constant);
  Place place_of(Op load, Source a, Source b, uintptr_t operand) const;
  bool varies(Place place, int64_t value);
  bool varies(Place place, PyObject* object);

  History& history_;
  Dynamism dynamism_;
  Guards guards_;
  std::vector<Ref> values_;
  std::vector<Place> places_;
  std::unordered_map<Key, size_t, KeyHash> positions_;
};

}  // namespace dy2st::guards
