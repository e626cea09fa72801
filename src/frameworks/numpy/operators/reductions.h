// Reducing an array with a ufunc, which most statistics are built on.
#pragma once

#include "frameworks/numpy/operators/ufunc_calls.h"

namespace dy2st::frameworks::numpy {

struct Reduction {
  Axes axes;  // Sorted.
  bool keeps_axes = false;
  Wishes wishes;
  std::optional<ArrayLike> mask, initial;
};

// The sorted axes that `axis` names. None names all.
Axes axes_of(const Args& args, size_t rank);
// From whichever of `axis`, `keepdims`, `dtype`, `out`, `where` and `initial` the row has.
Reduction reduction_of(const Args& args, const ArrayLike& x);

// For a value that was reduced with its axes kept: the result as NumPy lays it out.
ArrayLike shaped_as_reduced(Value kept, const ArrayLike& x, const Reduction& reduction);
ArrayLike reduce(Recording& recording, std::string_view ufunc, const ArrayLike& x,
                 const Reduction& reduction);

// The whole of a call of argmin or argmax, and of cumsum or cumprod.
Operand position_of_extreme(const Args& args, graph::Op extreme, Value x);
Operand accumulate(const Args& args, std::string_view ufunc, ArrayLike x);

}  // namespace dy2st::frameworks::numpy
