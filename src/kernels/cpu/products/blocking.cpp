#include "kernels/cpu/products/blocking.h"

#include <unistd.h>

#include <bit>
#include <numeric>

#include "kernels/cpu/products/stray_columns.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr int64_t kBlockDepth = 512;
constexpr int64_t kMostPackedColumns = 512;

// A b that is too large for L1 but serves few rows is read in place, this many rows at a time.
constexpr int64_t kStreamedDepth = 32;
constexpr int64_t kMostStreamedRows = 24;

// A transposed a takes a cache line for each step of a tile. With this many rows and columns, it is
// turned a strip at a time.
constexpr int64_t kWorthCopying = 48, kCopiedRows = 24;

// Addresses this far apart share a set of the L1 cache, which cannot hold two tiles of such rows.
constexpr int64_t kCacheWay = 4096;

constexpr int64_t kFitsL1 = 32 << 10;
constexpr int64_t kMostLookaheadLines = 16;

// L2 holds the panels, the block of b that is packed next, the partial sums and a stream of a.
int64_t quarter_of_l2() {
  static const int64_t bytes =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 1 << 19, 1 << 21);
  return bytes / 4;
}

class Chooser {
 public:
  Chooser(Format format, const Matrices& a, const Matrices& b)
      : format_(format), a_(a), b_(b), rows_(a.rows), columns_(b.columns), depth_(a.columns) {}

  Blocking choose(int64_t implicit_unit) const {
    const bool in_memory = implicit_unit == 0;
    Blocking blocks = in_memory ? for_matrix() : packed(implicit_unit);
    if (in_memory && !b_is_small()) blocks.kernel.lookahead = lookahead(blocks);
    blocks.kernel.prefetches_a = blocks.kernel.form == Form::Outer && a_.strides.column == 1 &&
                                 bytes(a_.strides.row) % kCacheWay != 0 &&
                                 bytes(rows_ * depth_) > quarter_of_l2();
    if (blocks.depth >= depth_ && !a_.columns.is_open) blocks.kernel.fixed_depth = depth_;
    return blocks;
  }

 private:
  int64_t bytes(int64_t count) const { return format_.bytes(count); }
  bool b_is_small() const { return format_.b_bytes(depth_ * columns_) <= kFitsL1; }

  Blocking start(Form form, int stray_columns = 0) const {
    const Number columns{columns_ - stray_columns, b_.columns.is_open};
    return {.kernel = {format_, form, rows_, columns, a_.columns, a_.strides, b_.strides},
            .stray_columns = stray_columns};
  }

  Blocking for_matrix() const {
    if (choose_form(format_, rows_, columns_, depth_, a_.strides, b_.strides) == Form::Dot) {
      return dot();
    }
    const bool rows_are_vectors = b_.strides.column == 1;
    if (rows_are_vectors && (b_is_small() || rows_ <= kMostStreamedRows)) return in_place();
    return packed(format_.lanes());
  }

  Blocking dot() const {
    Blocking blocks = start(Form::Dot);
    blocks.rows = rows_;
    blocks.depth = depth_;
    blocks.strip = even_piece(rows_, 128, blocks.kernel.rows.tile);
    const int64_t columns = std::max<int64_t>(kEpilogueBytes / bytes(blocks.strip), 64);
    blocks.columns = even_piece(columns_, columns, blocks.column_unit());
    return blocks;
  }

  Blocking in_place() const {
    Blocking blocks = start(Form::Outer);
    // A narrow b is one short stream however it is cut.
    const bool streams = !b_is_small() && columns_ > blocks.kernel.columns.tile;
    blocks.depth = even_piece(depth_, streams ? kStreamedDepth : kBlockDepth, 4);
    cut_result(blocks, streams ? quarter_of_l2() / bytes(rows_ + kStreamedDepth) : columns_);
    return blocks;
  }

  Blocking packed(int64_t depth_unit) const {
    const bool copies_a =
        a_.strides.row == 1 && a_.strides.column != 1 && std::min(rows_, columns_) >= kWorthCopying;
    // Shallower blocks are wider, so a is copied fewer times.
    const bool is_wide = copies_a && bytes(columns_ * kBlockDepth) > 2 * quarter_of_l2();
    const int64_t most_depth = is_wide ? kBlockDepth / 2 : kBlockDepth;
    const int64_t unit = copies_a ? std::lcm(depth_unit, kCopiedDepth) : depth_unit;
    const int64_t depth = std::min(even_piece(depth_, most_depth, unit), depth_);
    const Strides a =
        copies_a ? Strides{in_whole_lines(std::max(most_depth, unit) + 1), 1} : a_.strides;
    Blocking blocks = start(Form::Outer, StrayColumns::count(format_, columns_, depth, a));
    blocks.depth = depth;
    blocks.kernel.read_panels({depth, a_.columns.is_open});
    blocks.kernel.a = a;
    blocks.copies_a = copies_a;
    cut_result(blocks, std::min(quarter_of_l2() / bytes(depth), kMostPackedColumns));
    return blocks;
  }

  void cut_result(Blocking& blocks, int64_t most_columns) const {
    blocks.columns = even_piece(columns_, most_columns, blocks.kernel.columns.tile);
    const int64_t row_bytes = bytes(blocks.columns);
    const int64_t strip = blocks.copies_a ? kCopiedRows : kEpilogueBytes / row_bytes;
    blocks.strip = even_piece(rows_, strip, blocks.kernel.rows.tile);
    // Partial sums are kept between blocks of depth, and only they limit the rows.
    const int64_t most_rows = 2 * quarter_of_l2() / row_bytes;
    blocks.rows = blocks.depth < depth_ ? even_piece(rows_, most_rows, blocks.strip) : rows_;
  }

  // Enough to fetch one block of b while multiplying another.
  Lookahead lookahead(const Blocking& blocks) const {
    const auto [row, column] = b_.strides;
    if (row != 1 && column != 1) return {};
    const int64_t columns = std::min(blocks.columns, columns_);
    const int64_t steps = blocks.kernel.steps(std::min(blocks.rows, rows_), columns, blocks.depth);
    uint64_t lines = ceil_div(format_.b_bytes(blocks.depth * columns), steps * kCacheLine);
    const bool is_open = a_.is_open() || b_.is_open();
    if (is_open) lines = std::bit_ceil(lines);  // That leaves fewer kernels to generate.
    const int64_t run = format_.b_bytes(column == 1 ? columns : blocks.depth);
    const int64_t stride = format_.b_bytes(column == 1 ? row : column);
    return {{run, is_open},
            {stride, is_open},
            static_cast<int>(std::min<uint64_t>(lines, kMostLookaheadLines)),
            run != stride};
  }

  Format format_;
  const Matrices &a_, &b_;
  int64_t rows_, columns_, depth_;
};

}  // namespace

Blocking choose_blocking(Format format, const Matrices& a, const Matrices& b,
                         int64_t implicit_unit) {
  return Chooser(format, a, b).choose(implicit_unit);
}

}  // namespace dy2st::kernels::cpu
