// Rewrites of a kernel's axes that leave what it computes unchanged.
#pragma once

#include <span>

#include "kernels/fusion/kernel.h"

namespace dy2st::kernels::fusion {

// Drops unused axes, merges those that every address treats as one, and numbers the rest from the
// longest strides to the shortest.
void arrange_axes(Kernel& kernel);

// Axis i becomes what was order[i]. Every axis that is used must be listed.
void reorder_axes(Kernel& kernel, std::span<const int> order);

// Replaces an axis by two. The new last axis is the inner one, and its extent divides the old.
void split_axis(Kernel& kernel, int axis, Size inner_extent);

// Repeats the kernel's work for each point of a constant axis. It must have no reduction.
void unroll_axis(Kernel& kernel, int axis);

}  // namespace dy2st::kernels::fusion
