// What the files of losses share.
#pragma once

#include <optional>

#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

// The values of torch's `reduction` argument.
enum class Reduction { None, Mean, Sum };

Reduction reduction_of(const Args& args);

// `count` is what a mean divides by.
Value reduced_loss(const Args& args, Value losses, std::optional<Value> count = {});
Operand loss_result(const Args& args, Value losses, std::optional<Value> count = {});

}  // namespace dy2st::frameworks::torch
