// How the workers divide a product among themselves, without talking to each other.
#pragma once

#include <cstdint>

#include "kernels/cpu/product.h"
#include "kernels/cpu/products/tiling.h"

namespace dy2st::kernels::cpu {

// A worker's even share of some tasks.
inline Range share(int64_t tasks, const Worker& worker) {
  return {tasks * worker.index / worker.count, tasks * (worker.index + 1) / worker.count};
}

// A batch of matrices, which may be cut only between tiles.
struct TiledResult {
  int64_t items, rows, columns, row_tile, column_tile;
};

// Columns are counted through the whole batch.
struct Rectangle {
  Range rows, columns;
};

Rectangle share(const TiledResult& result, const Worker& worker);

}  // namespace dy2st::kernels::cpu
