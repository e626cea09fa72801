#include "frame_hook/iterators.h"

namespace dy2st::frame_hook {
namespace {

// The starts of CPython's structs.
struct SequenceIterator {
  PyObject base;
  Py_ssize_t index;  // enumerate has its count here too.
  PyObject* sequence;
};

struct RangeIterator {
  PyObject base;
#if PY_MINOR_VERSION < 12
  long index;
#else
  static constexpr long index = 0;  // It moves `start` instead.
#endif
  long start, step, length;
};

struct Zip {
  PyObject base;
  Py_ssize_t size;
  PyObject *sources, *result;
  int is_strict;
};

struct DictIterator {
  PyObject base;
  PyObject* dict;
  Py_ssize_t size, position;
  PyObject* pair;
  Py_ssize_t left;
};

}  // namespace

Ref peek_sequence(PyObject* iterator, PyObject*) {
  const auto& [base, index, sequence] = *reinterpret_cast<SequenceIterator*>(iterator);
  if (sequence == nullptr || index < 0 || index >= Py_SIZE(sequence)) return {};
  return Ref::borrow(PySequence_Fast_GET_ITEM(sequence, index));
}

Ref peek_range(PyObject* iterator, PyObject*) {
  const auto* range = reinterpret_cast<RangeIterator*>(iterator);
  if (range->index >= range->length) return {};
  return Ref::checked(
      PyLong_FromLong(range->start + static_cast<unsigned long>(range->index) * range->step));
}

Ref items_left_in_range(PyObject* iterator, PyObject*) {
  const auto* range = reinterpret_cast<RangeIterator*>(iterator);
  return Ref::checked(PyLong_FromLong(range->length - range->index));
}

Ref step_of_range(PyObject* iterator, PyObject*) {
  return Ref::checked(PyLong_FromLong(reinterpret_cast<RangeIterator*>(iterator)->step));
}

void skip_in_range(PyObject* iterator, long count) {
  auto* const range = reinterpret_cast<RangeIterator*>(iterator);
#if PY_MINOR_VERSION < 12
  range->index += count;
#else
  range->start += static_cast<unsigned long>(count) * range->step;
  range->length -= count;
#endif
}

void set_next_index(PyObject* iterator, Py_ssize_t index) {
  reinterpret_cast<SequenceIterator*>(iterator)->index = index;
}

Ref peek_dict(PyObject* iterator, PyObject*) {
  const auto* state = reinterpret_cast<DictIterator*>(iterator);
  Py_ssize_t position = state->position;
  PyObject *key = nullptr, *value = nullptr;
  if (state->dict == nullptr || PyDict_Next(state->dict, &position, &key, &value) == 0) return {};
  if (Py_IS_TYPE(iterator, &PyDictIterItem_Type)) return Ref::checked(PyTuple_Pack(2, key, value));
  return Ref::borrow(Py_IS_TYPE(iterator, &PyDictIterKey_Type) ? key : value);
}

Ref peek_count(PyObject* enumerate, PyObject*) {
  const Py_ssize_t count = reinterpret_cast<SequenceIterator*>(enumerate)->index;
  return count == PY_SSIZE_T_MAX ? Ref() : Ref::checked(PyLong_FromSsize_t(count));
}

Ref if_zip_is_plain(PyObject* zip, PyObject*) {
  const auto* state = reinterpret_cast<Zip*>(zip);
  for (Py_ssize_t i = 0; i < state->size; ++i) {
    PyObject* source = PyTuple_GET_ITEM(state->sources, i);
    while (Py_REFCNT(source) == 1 && Py_IS_TYPE(source, &PyEnum_Type))
      source = reinterpret_cast<SequenceIterator*>(source)->sequence;
    if (Py_REFCNT(source) != 1) return {};
  }
  return Ref::borrow(state->is_strict == 0 ? zip : nullptr);
}

Ref if_dict_is_unchanged(PyObject* iterator, PyObject*) {
  const auto* state = reinterpret_cast<DictIterator*>(iterator);
  const bool is_unchanged =
      state->dict == nullptr || (state->size == PyDict_GET_SIZE(state->dict) &&
                                 (state->left > 0 || !peek_dict(iterator, nullptr)));
  return Ref::borrow(is_unchanged ? iterator : nullptr);
}

}  // namespace dy2st::frame_hook
