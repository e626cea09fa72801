// Doing without the selection in `x[mask] = f(y[mask])`.
#pragma once

#include <optional>

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

// A value with `length` rows of which `selected` is those at `positions`, a vector. There is one if
// `selected` is cheap arithmetic on rows taken at those positions, and nothing checks that.
std::optional<Value> before_selection(Value selected, Value positions, Size length);

}  // namespace dy2st::frameworks::formulas
