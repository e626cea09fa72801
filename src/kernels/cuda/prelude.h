// The CUDA C++ that comes before every kernel. It needs no header.
#pragma once

#include <string_view>

namespace dy2st::kernels::cuda {

std::string_view prelude();

}  // namespace dy2st::kernels::cuda
