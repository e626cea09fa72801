// Lets a run that fails put torch's random generators back.
#pragma once

#include "frameworks/torch/calls.h"

namespace dy2st::frameworks::torch {

// The same request, for a call that draws from the default generator or from `generator=`.
CallRequest as_draw(Recording& recording, CallRequest request);

}  // namespace dy2st::frameworks::torch
