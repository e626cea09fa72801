#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/gemm.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr int64_t kFewElements = 32;  // Done one by one sooner than they are gathered.

// Items that share one b, and whose rows of a follow evenly, are one taller product.
void fold_batch_into_rows(Matrices& a, Matrices& b) {
  while (!a.batch.shape.empty()) {
    const int64_t size = a.batch.shape.back(), stride = a.batch.strides.back();
    if (size != 1) {
      if (b.batch.strides.back() != 0) return;
      if (a.rows == 1) a.strides.row = stride;
      if (stride != a.rows * a.strides.row) return;
      a.rows *= size;
    }
    for (Layout* batch : {&a.batch, &b.batch}) {
      batch->shape.pop_back();
      batch->strides.pop_back();
    }
  }
}

}  // namespace

std::unique_ptr<Product> make_matmul(Isa isa, graph::DType dtype, const Layout& a,
                                     const Layout& b) {
  Gemm gemm{{isa, dtype}, Matrices(a), Matrices(b), a.shape.end()[-2]};
  fold_batch_into_rows(gemm.a, gemm.b);
  if (gemm.b.columns == 1 && gemm.a.rows > 1 && gemm.a.rows * gemm.a.columns > kFewElements) {
    // One column would leave most lanes idle, and its transpose lies the same way in memory.
    gemm = {gemm.format, gemm.b.transposed(), gemm.a.transposed(), gemm.epilogue_rows, 1, true};
  }
  return make_gemm(gemm);
}

}  // namespace dy2st::kernels::cpu
