// NumPy's rules for when another shape is a view, and for its strides.
#pragma once

#include "frameworks/numpy/args.h"

namespace dy2st::frameworks::numpy {

bool is_only_fortran(const Layout& layout);
Layout transposed(const Layout& layout);  // With all its axes in the opposite order.

// As a.reshape(shape, order=order) for 'C' or 'F', if that makes no copy. No size is left open.
std::optional<Layout> viewed_as(const Layout& layout, const Shape& shape, char order = 'C');

// The array with leading axes of size 1 up to that rank, as `ndmin` gives it.
Operand with_rank(Recording& recording, const Tensor& array, size_t rank, char order = 'K');

}  // namespace dy2st::frameworks::numpy
