// What the operators that make views share.
#pragma once

#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

// An axis of the input that really exists, which a tensor of rank 0 lacks.
size_t existing_axis(const Args& args, Args::Name name);

// With axes of size 1 added where atleast_1d, atleast_2d or atleast_3d adds them.
Layout with_least_rank(Layout layout, size_t rank);

}  // namespace dy2st::frameworks::torch
