// Products by oneDNN, for the cases in which it wins. Its operands and its result are reordered on
// every run, since nothing computed from a weight may be kept.
#pragma once

#include <memory>

#include "kernels/cpu/products/gemm.h"
#include "kernels/cpu/products/makers.h"

namespace dy2st::kernels::cpu {

// Whether a product is long enough to repay oneDNN's calls. Its result is written out whole, in
// float32, so that must not be too large.
constexpr bool repays_bfloat16(int64_t results, int64_t depth) {
  return results <= 1 << 24 && results * depth >= 1 << 23;
}

// Each is null if the build leaves oneDNN out, or it has no fast kernel for the case. Sizes are
// constants. With `in_bfloat16`, every element is one, and the processor multiplies them as such.
std::unique_ptr<Product> make_onednn_conv(Isa isa, const Layout& input, const Layout& weight,
                                          const Numbers& result, const ConvSteps& options,
                                          bool in_bfloat16);
std::unique_ptr<Product> make_onednn_bfloat16_gemm(const Gemm& gemm);

}  // namespace dy2st::kernels::cpu
