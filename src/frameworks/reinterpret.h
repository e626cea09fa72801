// Arrays whose dtype is not that of the memory in which they lie.
#pragma once

#include <optional>

#include "frameworks/layout.h"

namespace dy2st::frameworks {

// For a layout of complex elements: that of their real or imaginary parts, and that of both along a
// new last axis. These count in real elements.
Layout part_layout(const Layout& layout, bool is_imaginary);
Layout pairs_layout(const Layout& layout);
// The other way, if the last axis holds pairs that surely start at even places.
std::optional<Layout> complex_layout(const Layout& pairs);

// As read_strided and write_strided. The dtypes may differ if both, or their parts, have one size.
Value read_as(DType dtype, Value base, const Layout& layout);
Value write_as(Value base, const Layout& layout, Value part);

}  // namespace dy2st::frameworks
