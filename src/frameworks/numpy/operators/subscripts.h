// What a subscript selects of an array, for a[...] and for the functions that index as it does.
#pragma once

#include <vector>

#include "frameworks/numpy/args.h"

namespace dy2st::frameworks::numpy {

// Integers for one axis of a view, or a mask for as many as it has.
struct Index {
  size_t axis;
  Value values;
  Layout layout;
  bool is_in_range = false;  // Integers that are sure to be, and are Int64 and not negative.

  bool is_mask() const { return values.dtype() == DType::Bool; }
  size_t axis_count() const { return is_mask() ? values.rank() : 1; }
};

// The view that a subscript's basic parts give, and what then indexes that view.
struct Subscript {
  Layout view;
  std::vector<Index> indices;
  size_t place = 0;         // Where the indices' axes go among those that they leave.
  bool is_element = false;  // It is an int for each axis, and nothing else.
  bool copies = false;      // An array of rank 0 stands for an int.
};

Subscript parse_subscript(Recording& recording, const Layout& layout, const Operand& key);

// These are for a subscript that has indices.
Operand gathered(const Args& args, const Tensor& source, const Subscript& subscript);
// Combines `value`, which has the target's dtype and is broadcast, into each selected element.
void scatter_into(Recording& recording, const Tensor& target, const Subscript& subscript,
                  Value value, graph::Combine combine = graph::Combine::Replace);

// What is assigned to an array of this dtype and rank. It sheds leading axes of size 1.
Value assigned_value(Recording& recording, const Operand& value, DType dtype, size_t rank);
// Refuses arrays in `source`, or in its items, that share memory with the target. That is for where
// NumPy reads them while it writes. One that is the same elements in the same places does no harm.
void forbid_overlap(Recording& recording, const Array& target, const Operand& source);
// Refuses to copy between overlapping vectors where NumPy would read what it has just written.
void forbid_uneven_overlap(Recording& recording, const Array& target, const Operand& value);

}  // namespace dy2st::frameworks::numpy
