#include "kernels/cpu/products/stray_columns.h"

namespace dy2st::kernels::cpu {

int StrayColumns::count(Format format, int64_t columns, int64_t depth, Strides a) {
  const int lanes = format.lanes(), rest = columns % lanes;
  const bool pays = format.dtype == graph::DType::Float32 && a.column == 1 && rest <= lanes / 4 &&
                    columns > lanes && columns < 32 * lanes && depth >= 8 * lanes;
  return pays ? rest : 0;
}

StrayColumns::StrayColumns(const Multiply& others, int count, Number depth)
    : format_(others.format.isa, others.format.dtype),
      count_(count),
      tile_(others.columns.tile),
      pitch_(others.b.row),
      panel_stride_(others.panel_stride),
      turned_stride_(in_whole_lines(depth)) {
  Multiply spec(format_, Form::Dot, 1, count, depth, others.a,
                {1, {turned_stride_, depth.is_open}});
  // It takes the same strips of rows, so it needs the same tiles, and room for their sums.
  spec.rows = others.rows;
  spec.columns = {count, even_piece(count, format_.accumulators() / spec.rows.tile)};
  multiply_ = Kernel(spec);
}

void StrayColumns::turn(const Multiply::Call& others, std::byte* scratch) const {
  const float* const from = reinterpret_cast<const float*>(others.b) +
                            others.columns / tile_ * panel_stride_ + others.columns % tile_;
  auto* const to = reinterpret_cast<float*>(scratch);
  for (int64_t k = 0; k < others.depth; ++k) {
    for (int c = 0; c < count_; ++c) to[c * turned_stride_ + k] = from[k * pitch_ + c];
  }
}

void StrayColumns::multiply(Multiply::Call others, const std::byte* scratch) const {
  others.b = scratch;
  others.c += format_.bytes(others.columns);
  others.columns = count_;
  multiply_(others);
}

}  // namespace dy2st::kernels::cpu
