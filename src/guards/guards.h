// What a segment assumed of Python's state, as a straight-line program that loads and checks.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "frame_hook/ref.h"
#include "guards/sizes.h"
#include "guards/source.h"

namespace dy2st::guards {

// Reads something of one or two objects with no effect. Returns null, with no error set, when
// there is nothing to read. May throw PythonError.
using Reader = Ref (*)(PyObject* first, PyObject* second);

// Whether two constants can stand for each other: one type, and equal to the last bit.
bool same_constant(PyObject* a, PyObject* b);

// The pointer that lies `offset` bytes into the object's C struct.
inline PyObject*& field_at(PyObject* object, size_t offset) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset);
}

enum class Op : uint8_t {
  // Loads fill `slot`, and fail if the value is missing.
  Fixed,         // `operand` itself.
  Field,         // The pointer `operand` bytes into a.
  ListItem,      // a[operand]
  DictItem,      // a[operand], where the operand is a constant.
  DictName,      // The same, for a str.
  InstanceDict,  // a.__dict__
  Read,          // A Reader, of a and b.
  Probe,
  // The same loads, which here must find nothing.
  NoField,
  NoDictItem,
  NoDictName,
  NoInstanceDict,
  NoRead,
  // Checks.
  HasType,     // a's type has version `operand`.
  IsType,      // a is the type with that version.
  HasAddress,  // id(a)
  IsReferent,  // `operand` is a weak reference to a.
  Equals,      // same_constant(a, operand)
  Returns,     // same_constant(a(), operand)
  Same,        // a is b
  Distinct,
  AllDistinct,  // Of the group at index `operand`.
  Length,       // Of a list or tuple.
  DictLength,
  DictKeys,  // `operand` is a tuple of constants.
  Sizes,     // The SizeChecks, which come last.
};

struct Guard {
  Op op;
  Source slot, a, b;
  uintptr_t operand;
  // HasType and IsReferent checks of a loaded value, where they are folded into its load.
  unsigned type_version = 0;
  PyObject* referent = nullptr;
};

// Guards get machine code once they have passed this often without it. Tests lower it.
inline size_t checks_before_shortcut = 1000;

class Shortcut;

class Guards {
 public:
  size_t slot_count() const { return slot_count_; }
  const SizeChecks& sizes() const { return sizes_; }

  // `slots` starts with the roots. Fills in the rest with borrowed references, which last until
  // Python code runs or `temporaries` goes. `words` are those of sizes(). Returns the guard that
  // failed, or null.
  const Guard* check(void** slots, int64_t* words, std::vector<Ref>& temporaries) const;

  std::string describe(const Guard& guard) const;
  std::string describe() const;

 private:
  friend class Builder;

  struct Check;

  void shorten();
  void note_slow_pass(void* const* slots) const;
  std::string text(const Guard& guard, const std::string& a, const std::string& b) const;

  std::vector<Guard> program_;
  std::vector<std::pair<Source, PyObject*>> fixed_;  // The Fixed loads, once shortened.
  size_t slot_count_ = 0;
  std::vector<Ref> constants_;
  std::vector<std::vector<Source>> groups_;
  std::vector<std::unique_ptr<Probe>> probes_;
  SizeChecks sizes_;

  // The last is in use. An earlier one may still be running, further up the stack.
  mutable std::vector<std::shared_ptr<const Shortcut>> shortcuts_;
  mutable size_t slow_passes_ = 0;
};

}  // namespace dy2st::guards
