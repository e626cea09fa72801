#include "kernels/cpu/tiles.h"

#include <algorithm>
#include <vector>

#include "kernels/loop/lanes.h"

namespace dy2st::kernels::cpu {
namespace {

void move_tiles(const Tiles& tiles, bool is_load) {
  loop::Builder& b = tiles.first.builder();
  const int side = std::min(b.lanes(tiles.dtype), tiles.lanes);
  const loop::Type held{tile_dtype(tiles.dtype), side};
  const int most_rows = static_cast<int>(tiles.rows.as_int().value_or(tiles.lanes));
  const int most_columns =
      static_cast<int>(tiles.columns.as_int().value_or(b.lanes(graph::DType::Float32)));
  for (int row = 0; row < most_rows; row += side) {
    for (int column = 0; column < most_columns; column += side) {
      const int rows = std::min(side, most_rows - row);
      const int columns = std::min(side, most_columns - column);
      const loop::Value mask = b.first_lanes(tiles.columns - column, side);
      // A row that does not exist reads as the last one.
      const auto in_tensor = [&](int i) {
        const loop::Value which = is_load ? min(row + i, tiles.rows - 1) : b.int64(row + i);
        return loop::Address{tiles.first, which * tiles.row_step + column};
      };
      const auto in_buffer = [&](int i) {
        return loop::Address{tiles.buffer, (column + i) * tiles.lanes + row};
      };

      std::vector<loop::Value> square(side, b.constant(held, 0));
      for (int i = 0; i < (is_load ? rows : columns); ++i) {
        square[i] = is_load ? cast(b.load(held.with(tiles.dtype), in_tensor(i), mask), held.dtype)
                            : b.load(held, in_buffer(i));
      }
      loop::transpose(square);
      for (int i = 0; i < (is_load ? columns : rows); ++i) {
        if (is_load) {
          b.store(in_buffer(i), square[i]);
        } else {
          b.if_then(tiles.rows > row + i,
                    [&] { b.store(in_tensor(i), cast(square[i], tiles.dtype), mask); });
        }
      }
    }
  }
}

}  // namespace

void load_tiles(const Tiles& tiles) { move_tiles(tiles, true); }
void store_tiles(const Tiles& tiles) { move_tiles(tiles, false); }

}  // namespace dy2st::kernels::cpu
