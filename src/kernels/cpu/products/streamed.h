// A few rows times a large matrix, as in decoding, which takes as long as reading that matrix.
//
// One core reads memory fastest as several long streams that lie far apart, since each keeps its
// own misses in flight. So the kernel is given rows or columns of b that are not neighbours.
#pragma once

#include <memory>

#include "kernels/cpu/products/gemm.h"

namespace dy2st::kernels::cpu {

// Null unless the product is of that kind.
std::unique_ptr<Product> make_streamed_gemm(const Gemm& gemm);

}  // namespace dy2st::kernels::cpu
