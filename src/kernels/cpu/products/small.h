// Matrix products so small that blocks and shares would cost as much as the arithmetic. One
// generated function does a run of whole items, with tiles chosen for its sizes.
#pragma once

#include <memory>
#include <optional>

#include "kernels/cpu/products/gemm.h"

namespace dy2st::kernels::cpu {

// Null unless the items are small.
std::unique_ptr<Product> make_small_gemm(const Gemm& gemm);

// A function of the two operands and the result, if the whole batch is small. Nothing is open.
std::optional<loop::Function> small_gemm_function(const Gemm& gemm);

}  // namespace dy2st::kernels::cpu
