#include "kernels/cpu/products/pack.h"

#include <vector>

#include "kernels/loop/lanes.h"

namespace dy2st::kernels::cpu {
namespace {

using loop::Value;

void copy_rows(const Pack& spec, Value from, Value panel, Value depth, Extent columns) {
  loop::Builder& b = from.builder();
  const loop::Type vector = spec.format.vector().with(spec.format.b_dtype);
  const Value down = read(b, spec.source.row), across = read(b, spec.source.column);
  b.for_range(0, depth, 1, [&](Value k) {
    for (int c = 0; c < columns.most; c += vector.lanes) {
      const loop::Address source{from, k * down + c * across};
      const Value row = load_strided(vector, source, across, columns.mask(c, vector.lanes));
      b.store({panel, k * spec.pitch + c}, cast(row, spec.format.dtype));
    }
  });
}

// For a source whose columns are contiguous, as a Linear's weight is.
void transpose_squares(const Pack& spec, Value from, Value panel, Value depth, Extent columns) {
  loop::Builder& b = from.builder();
  const loop::Type vector = spec.format.vector(), stored = vector.with(spec.format.b_dtype);
  const int lanes = vector.lanes;
  const Value across = read(b, spec.source.column);
  const bool is_ragged = !columns.count.as_int();
  for_tiles(b.int64(columns.most), {columns.most, lanes}, [&](Value first, int count) {
    b.for_range(0, depth, lanes, [&](Value k) {
      const Value source = loop::pointer_to(stored.dtype, {from, first * across + k});
      const Value target = loop::pointer_to(vector.dtype, {panel, k * spec.pitch + first});
      const Value mask = b.first_lanes(depth - k, lanes);
      std::vector<Value> square(lanes, b.constant(vector, 0));
      for (int i = 0; i < count; ++i) {
        const Value column = is_ragged ? min(columns.count - first - 1, i) : b.int64(i);
        square[i] = cast(b.load(stored, {source, column * across}, mask), vector.dtype);
      }
      transpose(square);
      for (int i = 0; i < lanes; ++i) b.store({target, i * spec.pitch}, square[i]);
    });
  });
}

}  // namespace

void Pack::emit(loop::Builder& b) const {
  emit(argument(b, offsetof(Call, from)), argument(b, offsetof(Call, panels)),
       argument(b, offsetof(Call, depth)), argument(b, offsetof(Call, columns)));
}

void Pack::emit(Value from, Value panels, Value depth, Value count) const {
  loop::Builder& b = from.builder();
  const auto fill = source.row == 1 && source.column != 1 ? transpose_squares : copy_rows;
  const loop::Variable panel = b.variable(panels);
  for_extents(count, columns, [&](Value column, Extent extent) {
    const Value first = loop::pointer_to(format.b_dtype, {from, column * read(b, source.column)});
    fill(*this, first, panel.get(), depth, extent);
    panel.set(loop::pointer_to(format.dtype, {panel.get(), read(b, panel_stride)}));
  });
}

}  // namespace dy2st::kernels::cpu
