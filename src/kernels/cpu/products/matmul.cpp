#include "kernels/cpu/products/gemm.h"
#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/small.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr int64_t kFewElements = 32;  // Done one by one sooner than they are gathered.

// Items that share one b, and whose rows of a follow evenly, are one taller product.
void fold_batch_into_rows(Matrices& a, Matrices& b) {
  while (!a.batch.shape.empty()) {
    const size_t last = a.batch.shape.size() - 1;
    const Number size = a.batch.size(last), stride = a.batch.stride(last);
    if (size != 1) {
      if (b.batch.strides[last] != 0) return;
      if (a.rows == 1) a.strides.row = stride;
      if (stride != a.rows * a.strides.row) return;
    }
    a.rows = {a.rows * size, a.rows.is_open || size.is_open};
    a.batch.drop_last();
    b.batch.drop_last();
  }
}

Gemm as_gemm(Format format, const Layout& a, const Layout& b) {
  Gemm gemm{format, Matrices(a), Matrices(b), a.shape.end()[-2]};
  fold_batch_into_rows(gemm.a, gemm.b);
  const bool is_gathered = gemm.a.strides.row != 1 && gemm.a.strides.column != 1;
  if (gemm.b.columns == 1 && gemm.a.rows > 1 && !format.widens_b() &&
      (!is_gathered || gemm.a.rows * gemm.a.columns > kFewElements)) {
    // One column would leave most lanes idle, and its transpose lies the same way in memory.
    return {format, gemm.b.transposed(), gemm.a.transposed(), gemm.epilogue_rows, 1, true};
  }
  return gemm;
}

}  // namespace

std::unique_ptr<Product> make_matmul(Isa isa, graph::DType dtype, const Layout& a, const Layout& b,
                                     std::optional<graph::DType> b_dtype) {
  return make_gemm(as_gemm(Format(isa, dtype).with_b(b_dtype.value_or(dtype)), a, b));
}

std::optional<loop::Function> small_matmul(Isa isa, graph::DType dtype, const Layout& a,
                                           const Layout& b) {
  return small_gemm_function(as_gemm({isa, dtype}, a, b));
}

}  // namespace dy2st::kernels::cpu
