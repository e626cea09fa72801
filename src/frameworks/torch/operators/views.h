// View arithmetic that other operators share.
#pragma once

#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

// These take Python's indices, and refuse what eager rejects.
Layout select_index(const Layout& layout, size_t axis, int64_t index);
Layout slice_range(const Layout& layout, size_t axis, int64_t start, int64_t stop, int64_t step);

}  // namespace dy2st::frameworks::torch
