#include "kernels/cpu/products/shares.h"

#include <limits>

namespace dy2st::kernels::cpu {
namespace {

// What fetching a column of b costs, in rows of arithmetic, and a row of a, in columns.
constexpr int64_t kFetchB = 12, kFetchA = 6;

Range row_part(const TiledResult& result, int part, int parts) {
  const auto boundary = [&](int i) {
    const int64_t tiles = ceil_div(ceil_div(result.rows, result.row_tile) * i, parts);
    return std::min(tiles * result.row_tile, result.rows);
  };
  return {boundary(part), boundary(part + 1)};
}

// Cut at the boundaries between tiles that are nearest to an even split.
Range column_part(const TiledResult& result, int part, int parts) {
  const auto boundary = [&](int i) {
    const int64_t even = result.items * result.columns * i / parts, column = even % result.columns;
    const int64_t below = column / result.column_tile * result.column_tile;
    const int64_t above = std::min(below + result.column_tile, result.columns);
    return even - column + (column - below < above - column ? below : above);
  };
  return {boundary(part), boundary(part + 1)};
}

int64_t slowest_worker(const TiledResult& result, int row_parts, int column_parts) {
  int64_t widest = 0;
  for (int i = 0; i < column_parts; ++i) {
    widest = std::max(widest, column_part(result, i, column_parts).size());
  }
  return (row_part(result, 0, row_parts).size() + kFetchB) * (widest + kFetchA);
}

}  // namespace

// Workers form the grid whose slowest one finishes soonest. Those that differ in rows each fetch
// the same part of b, and those that differ in columns the same part of a.
Rectangle share(const TiledResult& result, const Worker& worker) {
  if (worker.count == 1) return {{0, result.rows}, {0, result.items * result.columns}};
  int down = 1;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int parts = 1; parts <= worker.count; ++parts) {
    if (worker.count % parts != 0) continue;
    const int64_t cost = slowest_worker(result, parts, worker.count / parts);
    if (cost >= least) continue;
    least = cost;
    down = parts;
  }
  const int across = worker.count / down;
  return {row_part(result, worker.index / across, down),
          column_part(result, worker.index % across, across)};
}

}  // namespace dy2st::kernels::cpu
