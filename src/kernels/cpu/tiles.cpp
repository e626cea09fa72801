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
  for (int row = 0; row < tiles.rows; row += side) {
    for (int column = 0; column < tiles.columns; column += side) {
      const int rows = std::min(side, tiles.rows - row);
      const int columns = std::min(side, tiles.columns - column);
      const loop::Value mask = b.first_lanes(columns, side);
      const auto in_tensor = [&](int i) {
        return loop::Address{tiles.first, (row + i) * tiles.row_step + column};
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
        is_load ? b.store(in_buffer(i), square[i])
                : b.store(in_tensor(i), cast(square[i], tiles.dtype), mask);
      }
    }
  }
}

}  // namespace

void load_tiles(const Tiles& tiles) { move_tiles(tiles, true); }
void store_tiles(const Tiles& tiles) { move_tiles(tiles, false); }

}  // namespace dy2st::kernels::cpu
