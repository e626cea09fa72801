// Makes the iterators that have a Counted part.
#pragma once

#include <optional>

#include "bytecode/protocol.h"

namespace dy2st::bytecode {

struct Range {
  Size start, count, step;
};
std::optional<Range> range_of(Trace& t, Sym range);  // Nothing if its numbers are very large.

Sym iterate_range(Trace& t, const Range& range);
Sym count_from(Trace& t, PyTypeObject* type, Sym start, Sym step);  // itertools.count
Sym iterate_sequence(Trace& t, Sym list_or_tuple);
bool is_plain_array(Trace& t, Sym object);  // Of NumPy's.
Sym iterate_array(Trace& t, Sym array);
// `maker(sequence)` gives the real iterator.
Sym iterate_backwards(Trace& t, Sym list_or_tuple, PyObject* maker);
// Whether enumerate or zip can be built on it again, which calls its __iter__.
inline bool is_plain_iterator(Sym iterator) { return iterator->type->tp_iter == PyObject_SelfIter; }
Sym enumerate(Trace& t, Sym iterator, Sym start);
// Gives the zip a Counted part if its sources, which nothing else may hold, all have one.
void count_together(Trace& t, Sym zip, const Syms& sources);

// For a loop that has found, under this condition, that there is no next item.
void mark_exhausted(Trace& t, const Counted& counted, Value condition);

const Counted* counted_part(Trace& t, Sym iterator);  // Null if it has none.

}  // namespace dy2st::bytecode
