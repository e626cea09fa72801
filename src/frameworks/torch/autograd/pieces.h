// Makes a node of torch's graph for each piece of the tape: its backward pass, and what that saves.
#pragma once

#include "frameworks/objects/ends.h"
#include "frameworks/torch/autograd/cuts.h"

namespace dy2st::frameworks::torch {

std::vector<Link> links_for(Recording& recording, std::span<const TensorId> escaping);

}  // namespace dy2st::frameworks::torch
