#include "kernels/cpu/products/gemm.h"
#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/onednn.h"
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

// With fewer rows, reading b takes longer than the arithmetic.
bool suits_bfloat16(const Gemm& gemm) {
  const int64_t rows = gemm.a.rows, columns = gemm.b.columns, depth = gemm.a.columns;
  return product_of(gemm.a.batch.shape) == 1 && rows >= 32 && std::min(columns, depth) >= 128 &&
         repays_bfloat16(rows * columns, depth);
}

}  // namespace

std::unique_ptr<Product> make_matmul(Isa isa, graph::DType dtype, const Layout& a, const Layout& b,
                                     std::optional<graph::DType> b_dtype, bool in_bfloat16) {
  const Gemm gemm = as_gemm(Format(isa, dtype).with_b(b_dtype.value_or(dtype)), a, b);
  if (in_bfloat16 && !a.is_open() && !b.is_open() && suits_bfloat16(gemm)) {
    if (auto product = make_onednn_bfloat16_gemm(gemm)) return product;
  }
  return make_gemm(gemm);
}

std::optional<loop::Function> small_matmul(Isa isa, graph::DType dtype, const Layout& a,
                                           const Layout& b) {
  return small_gemm_function(as_gemm({isa, dtype}, a, b));
}

}  // namespace dy2st::kernels::cpu
