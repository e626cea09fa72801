// The strides that eager gives its results.
#pragma once

#include <span>

#include "frameworks/layout.h"

namespace dy2st::frameworks::torch {

// ChannelsLast is for rank 4, and ChannelsLast3d for rank 5.
enum class Format { Contiguous, ChannelsLast, ChannelsLast3d, Preserve };

bool fits(Format format, size_t rank);
Shape strides_in(Format format, const Shape& shape);
bool is_contiguous(const Layout& layout, Format format = Format::Contiguous);

// The format that the order of the strides points to, gaps or not.
Format suggested_format(const Layout& layout);

// Whether 1-d and 3-d layers certainly give a contiguous result for this operand. Eager runs the
// former as 2-d, where an axis of size 1 can make even a contiguous tensor pass for channels-last.
bool is_plainly_contiguous(const Layout& layout);

// Of a copy that preserves the format.
Shape preserved_strides(const Layout& layout);

// Of an elementwise result: the operands' order of axes, with earlier operands deciding first.
Shape elementwise_strides(const Shape& shape, std::span<const Layout> operands);

// The layout broadcast to `shape`, which it is known to fit.
Layout expanded(const Layout& layout, const Shape& shape);

}  // namespace dy2st::frameworks::torch
