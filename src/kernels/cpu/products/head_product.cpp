#include "kernels/cpu/products/head_product.h"

namespace dy2st::kernels::cpu {
namespace {

// Rows of v are copied together when there are this many rows of scores to read them.
constexpr int64_t kRowsWorthPacking = 64;

}  // namespace

HeadProduct::HeadProduct(Multiply spec, int64_t rows, const Matrices& right, bool packs)
    : format_(spec.format),
      right_(right),
      column_tile_(spec.columns.tile),
      columns_(right.columns) {
  while (rows > kQueryBlock && kQueryBlock % spec.rows.tile != 0) {
    spec.rows = {rows, spec.rows.tile + 1};
  }
  if (packs) {
    spec.read_panels(right.rows);
    pack_ = Kernel(Pack(spec, right.strides));
    pitch_ = spec.b.row;
    panel_stride_ = spec.panel_stride;
    // The panels and the result have room for whole vectors, so an open axis needs no masks.
    if (right.columns.is_open) {
      columns_ = round_up(columns_, spec.lanes);
      spec.tile_columns(columns_, spec.columns.tile);
    }
  }
  multiply = Kernel(spec);
}

const std::byte* HeadProduct::prepare(const void* operand, int64_t head, std::byte* panels) const {
  const std::byte* const matrix =
      static_cast<const std::byte*>(operand) + format_.bytes(right_.offset(head, 0, 0));
  if (!pack_) return matrix;
  pack_({matrix, panels, right_.rows, right_.columns});
  return panels;
}

HeadProduct scoring(Format format, const Matrices& q, const Matrices& keys) {
  const Form form = choose_form(format, q.rows, keys.columns, q.columns, q.strides, keys.strides);
  Multiply spec(format, form, q.rows, keys.columns, q.columns, q.strides, keys.strides);
  if (!q.columns.is_open) spec.fixed_depth = q.columns;
  return {spec, q.rows, keys, form == Form::Outer};
}

HeadProduct weighting(Format format, int64_t rows, Strides scores, const Matrices& v) {
  const Multiply spec(format, Form::Outer, rows, v.columns, v.rows, scores, v.strides);
  const bool scattered = v.strides.row != v.columns.value && rows >= kRowsWorthPacking;
  return {spec, rows, v, scattered || v.strides.column != 1};
}

}  // namespace dy2st::kernels::cpu
