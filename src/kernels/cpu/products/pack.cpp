#include "kernels/cpu/products/pack.h"

#include <vector>

#include "kernels/loop/lanes.h"

namespace dy2st::kernels::cpu {
namespace {

using loop::Value;

void copy_rows(const Pack& spec, Value from, Value panel, Value depth, int columns) {
  loop::Builder& b = from.builder();
  const loop::Type vector = spec.format.vector();
  b.for_range(0, depth, 1, [&](Value k) {
    for (int c = 0; c < columns; c += vector.lanes) {
      const loop::Address source{from, k * spec.source.row + c * spec.source.column};
      const Value mask = b.first_lanes(columns - c, vector.lanes);
      b.store({panel, k * spec.pitch + c},
              b.load_strided(vector, source, spec.source.column, mask));
    }
  });
}

// For a source whose columns are contiguous, as a Linear's weight is.
void transpose_squares(const Pack& spec, Value from, Value panel, Value depth, int columns) {
  loop::Builder& b = from.builder();
  const loop::Type vector = spec.format.vector();
  const int lanes = vector.lanes;
  for_tiles(b.int64(columns), {columns, lanes}, [&](Value first, int count) {
    b.for_range(0, depth, lanes, [&](Value k) {
      const Value source = loop::pointer_to(vector.dtype, {from, first * spec.source.column + k});
      const Value target = loop::pointer_to(vector.dtype, {panel, k * spec.pitch + first});
      const Value mask = b.first_lanes(depth - k, lanes);
      std::vector<Value> square(lanes, b.constant(vector, 0));
      for (int i = 0; i < count; ++i) {
        square[i] = b.load(vector, {source, i * spec.source.column}, mask);
      }
      transpose(square);
      for (int i = 0; i < lanes; ++i) b.store({target, i * spec.pitch}, square[i]);
    });
  });
}

}  // namespace

void Pack::emit(loop::Builder& b) const {
  const auto fill = source.row == 1 && source.column != 1 ? transpose_squares : copy_rows;
  const Value depth = argument(b, offsetof(Call, depth));
  const loop::Variable panel = b.variable(argument(b, offsetof(Call, panels)));
  for_tiles(argument(b, offsetof(Call, columns)), columns, [&](Value column, int count) {
    const Value from = argument(b, offsetof(Call, from));
    fill(*this, loop::pointer_to(format.dtype, {from, column * source.column}), panel.get(), depth,
         count);
    panel.set(loop::pointer_to(format.dtype, {panel.get(), panel_stride}));
  });
}

}  // namespace dy2st::kernels::cpu
