// How the builder computes on narrow dtypes, in the dtypes that kernels have.
#pragma once

#include "graph/builder.h"

namespace dy2st::graph {

inline Value widen(Value x) { return is_narrow(x.dtype()) ? cast(x, widened(x.dtype())) : x; }

// As `widen`, but the results are in the order of the elements even for UInt64.
Value sort_key(Value x);
Value from_sort_key(Value key, DType dtype);

Value apply_narrow(Op op, Value x, Value y);  // A unary op ignores `y`.

}  // namespace dy2st::graph
