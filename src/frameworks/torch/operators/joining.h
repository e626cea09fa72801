// Concatenating tensors as eager does.
#pragma once

#include <vector>

#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

struct Joined {
  Value value;
  Format format;
};
Joined join(const Args& args, const std::vector<Array>& parts, int64_t dim);

}  // namespace dy2st::frameworks::torch
