// Backward passes that run on their own, when torch's engine calls for them.
#pragma once

#include "frameworks/torch/gpu.h"
#include "frameworks/torch/library.h"
#include "graph/autodiff/function.h"

namespace dy2st::frameworks::torch {

// One of the names in python/dy2st/_autograd.py.
Ref glue(const char* name);

// A `Pass` of that module. Unless it `is_urgent`, it is compiled when it first runs.
Ref make_pass(const Library& library, Gpu* gpu, graph::Function function, bool is_urgent);

}  // namespace dy2st::frameworks::torch
