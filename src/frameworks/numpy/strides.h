// The strides that NumPy gives a new array. Those of an operand may be negative.
#pragma once

#include <span>

#include "frameworks/layout.h"

namespace dy2st::frameworks::numpy {

bool is_c_contiguous(const Layout& layout);
bool is_f_contiguous(const Layout& layout);

Shape fortran_strides(const Shape& shape);
// For a copy in order 'K'.
Shape like_strides(const Layout& layout);
// For a copy in order 'C', 'F', 'A' or 'K'.
Shape ordered_strides(const Layout& layout, char order);

// How NumPy's iterator nests the axes, outermost first, for operands that broadcast to `shape`.
Axes iteration_order(const Shape& shape, std::span<const Layout> operands);
// For a result that the iterator allocates.
Shape elementwise_strides(const Shape& shape, std::span<const Layout> operands);
// The same for a ufunc that needs no cast and no mask, and so may do without the iterator.
Shape plain_ufunc_strides(const Shape& shape, std::span<const Layout> operands);

}  // namespace dy2st::frameworks::numpy
