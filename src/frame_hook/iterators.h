// Looks ahead in CPython's own iterators, and moves them without taking their items.
#pragma once

#include <Python.h>

#include <cstddef>

#include "frame_hook/ref.h"

namespace dy2st::frame_hook {

// Where an iterator keeps what it iterates over. The first two are null once it is exhausted.
constexpr size_t kSequenceOfIterator = sizeof(PyObject) + sizeof(Py_ssize_t);
constexpr size_t kDictOfIterator = sizeof(PyObject);
constexpr size_t kIteratorOfEnumerate = sizeof(PyObject) + sizeof(Py_ssize_t);
constexpr size_t kIteratorsOfZip = sizeof(PyObject) + sizeof(Py_ssize_t);

// These are guards::Readers of one iterator. Each gives its next item, or null at the end.
Ref peek_sequence(PyObject* iterator, PyObject*);  // Of a list or a tuple.
Ref peek_range(PyObject* iterator, PyObject*);
Ref peek_dict(PyObject* iterator, PyObject*);

Ref items_left_in_range(PyObject* iterator, PyObject*);
Ref step_of_range(PyObject* iterator, PyObject*);

// Each gives null if the real next() would do anything but the usual.
Ref peek_count(PyObject* enumerate, PyObject*);  // Or the index of an iterator by subscripts.
Ref if_zip_is_plain(PyObject* zip, PyObject*);   // It is not strict, and alone holds its sources.
Ref if_dict_is_unchanged(PyObject* iterator, PyObject*);

void skip_in_range(PyObject* iterator, long count);
// For the iterators of lists and tuples, in either direction, and for `reversed`. Unlike
// __setstate__, it does not look at the sequence, which may not be filled yet.
void set_next_index(PyObject* iterator, Py_ssize_t index);

}  // namespace dy2st::frame_hook
