#include <algorithm>
#include <bit>
#include <exception>
#include <system_error>

#include "frame_hook/dicts.h"
#include "frame_hook/internals.h"
#include "frame_hook/scratch.h"
#include "frame_hook/shutdown.h"
#include "guards/guards.h"
#include "guards/shortcut.h"

namespace dy2st::guards {
namespace {

using frame_hook::find_key;
using frame_hook::find_name;
using frame_hook::type_version;

bool same_bits(double a, double b) {
  return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b);
}

bool same_attribute(PyObject* a, PyObject* b, const char* name) {
  return same_constant(Ref::borrow(a).attr(name).get(), Ref::borrow(b).attr(name).get());
}

bool has_keys(PyObject* dict, PyObject* keys) {
  if (PyDict_GET_SIZE(dict) != PyTuple_GET_SIZE(keys)) return false;
  PyObject* key = nullptr;
  for (Py_ssize_t position = 0, i = 0; PyDict_Next(dict, &position, &key, nullptr) != 0; ++i) {
    if (!same_constant(key, PyTuple_GET_ITEM(keys, i))) return false;
  }
  return true;
}

PyObject* if_sure(PyObject* found) {
  return found == frame_hook::dict_is_unsure() ? nullptr : found;
}

bool is_referent(PyObject* reference, PyObject* object) {
  return frame_hook::referent(reference) == object && object != Py_None;
}

bool are_distinct(const std::vector<Source>& group, void* const* slots) {
  // A hash table that is at most half full.
  Scratch<void*> seen(std::bit_ceil(2 * group.size()));
  std::ranges::fill(seen, nullptr);
  const size_t mask = seen.size() - 1;
  for (const Source source : group) {
    void* const object = slots[index(source)];
    size_t place = reinterpret_cast<uintptr_t>(object) * 0x9e3779b97f4a7c15 >> 32 & mask;
    for (; seen[place] != nullptr; place = (place + 1) & mask) {
      if (seen[place] == object) return false;
    }
    seen[place] = object;
  }
  return true;
}

bool returns(PyObject* getter, PyObject* expected) {
  const Ref result = Ref::steal(PyObject_CallNoArgs(getter));
  if (!result) PyErr_Clear();
  return result && same_constant(result.get(), expected);
}

}  // namespace

bool same_constant(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_Check(a)) return same_bits(PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b));
  if (PyUnicode_Check(a)) return PyUnicode_Compare(a, b) == 0;
  if (PyTuple_Check(a)) {
    if (PyTuple_GET_SIZE(a) != PyTuple_GET_SIZE(b)) return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(a); ++i) {
      if (!same_constant(PyTuple_GET_ITEM(a, i), PyTuple_GET_ITEM(b, i))) return false;
    }
    return true;
  }
  if (PyComplex_Check(a)) return same_attribute(a, b, "real") && same_attribute(a, b, "imag");
  if (PyRange_Check(a)) {
    return same_attribute(a, b, "start") && same_attribute(a, b, "stop") &&
           same_attribute(a, b, "step");
  }
  // A subclass of int, such as an enum, is compared as an int: its own __eq__ could be anything.
  const richcmpfunc compare = (PyLong_Check(a) ? &PyLong_Type : Py_TYPE(a))->tp_richcompare;
  return compare != nullptr && Ref::checked(compare(a, b, Py_EQ)).get() == Py_True;
}

struct Guards::Check {
  PyObject* at(Source source) const { return static_cast<PyObject*>(slots[index(source)]); }

  [[gnu::always_inline]] bool holds(const Guard& guard) {
    const auto load = [&](PyObject* value) {
      slots[index(guard.slot)] = value;
      return value != nullptr &&
             (guard.type_version == 0 || type_version(Py_TYPE(value)) == guard.type_version) &&
             (guard.referent == nullptr || is_referent(guard.referent, value));
    };
    // A reader that raises has found neither the value nor its absence.
    const auto read = [&](bool is_expected) {
      try {
        Ref value = reinterpret_cast<Reader>(guard.operand)(at(guard.a), at(guard.b));
        return is_expected ? load(temporaries.emplace_back(std::move(value)).get()) : !value;
      } catch (const PythonError&) {
        if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw;
        PyErr_Clear();
        return false;
      }
    };
    auto* const object = reinterpret_cast<PyObject*>(guard.operand);
    switch (guard.op) {
      case Op::Fixed: return load(object);
      case Op::Field: return load(field_at(at(guard.a), guard.operand));
      case Op::ListItem: return load(PyList_GET_ITEM(at(guard.a), guard.operand));
      case Op::DictItem: return load(if_sure(find_key(at(guard.a), object)));
      case Op::DictName: return load(if_sure(find_name(at(guard.a), object)));
      case Op::InstanceDict: return load(frame_hook::existing_instance_dict(at(guard.a)));
      case Op::Read: return read(true);
      case Op::Probe:
        return reinterpret_cast<const Probe*>(guard.operand)
            ->check(guard.a == Source::None ? nullptr : at(guard.a), slots[index(guard.slot)],
                    words);
      case Op::NoField: return field_at(at(guard.a), guard.operand) == nullptr;
      case Op::NoDictItem: return find_key(at(guard.a), object) == nullptr;
      case Op::NoDictName: return find_name(at(guard.a), object) == nullptr;
      case Op::NoInstanceDict: return frame_hook::existing_instance_dict(at(guard.a)) == nullptr;
      case Op::NoRead: return read(false);
      case Op::HasType: return type_version(Py_TYPE(at(guard.a))) == guard.operand;
      case Op::IsType:
        return PyType_Check(at(guard.a)) &&
               type_version(reinterpret_cast<PyTypeObject*>(at(guard.a))) == guard.operand;
      case Op::HasAddress: return at(guard.a) == object;
      case Op::IsReferent: return is_referent(object, at(guard.a));
      case Op::Equals: return at(guard.a) == object || same_constant(at(guard.a), object);
      case Op::Returns: return returns(at(guard.a), object);
      case Op::Same: return at(guard.a) == at(guard.b);
      case Op::Distinct: return at(guard.a) != at(guard.b);
      case Op::AllDistinct: return are_distinct(guards.groups_[guard.operand], slots);
      case Op::Length: return static_cast<uintptr_t>(Py_SIZE(at(guard.a))) == guard.operand;
      case Op::DictLength:
        return static_cast<uintptr_t>(PyDict_GET_SIZE(at(guard.a))) == guard.operand;
      case Op::DictKeys: return has_keys(at(guard.a), object);
      case Op::Sizes: return guards.sizes_.check(words);
    }
    return false;
  }

  // No exception may pass through generated code.
  static int64_t test(void* context, const Guard* guard) noexcept {
    auto& check = *static_cast<Check*>(context);
    try {
      if (frame_hook::may_wait_for_gil([&] { return check.holds(*guard); })) return 1;
    } catch (...) {
      check.error = std::current_exception();
    }
    check.failed = guard;
    return 0;
  }

  const Guards& guards;
  void** slots;
  int64_t* words;
  std::vector<Ref>& temporaries;
  const Guard* failed = nullptr;
  std::exception_ptr error;
};

const Guard* Guards::check(void** slots, int64_t* words, std::vector<Ref>& temporaries) const {
  for (const auto& [slot, object] : fixed_) slots[index(slot)] = object;
  Check check{*this, slots, words, temporaries};
  const size_t passed = shortcuts_.empty() ? 0 : shortcuts_.back()->run(slots, &check);
  if (check.error) std::rethrow_exception(check.error);
  if (check.failed != nullptr || passed == program_.size()) return check.failed;
  for (const Guard& guard : std::span(program_).subspan(passed)) {
    if (!check.holds(guard)) [[unlikely]] {
      return &guard;
    }
  }
  note_slow_pass(slots);
  return nullptr;
}

// A dict that has grown needs new code. Where objects keep differing, that is tried ever less.
void Guards::note_slow_pass(void* const* slots) const {
  constexpr size_t kMostGuards = 2000;  // Beyond this the kernels dwarf them.
  constexpr int kBackOffBits = 3;
  if (++slow_passes_ < checks_before_shortcut << (kBackOffBits * shortcuts_.size())) return;
  slow_passes_ = 0;
  const std::optional<kernels::Isa> isa = kernels::widest_isa();
  if (!isa || program_.size() > kMostGuards) return;
  try {
    shortcuts_.push_back(std::make_shared<Shortcut>(program_, slots, Check::test, *isa));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): no pages were to be had.
  }
}

}  // namespace dy2st::guards
