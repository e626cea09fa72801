#include "kernels/cpu/products/gemm.h"

#include <unistd.h>

#include <cstdlib>
#include <limits>
#include <optional>

#include "kernels/cpu/products/pack.h"
#include "kernels/cpu/products/stray_columns.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr int64_t kPackedDepth = 512;
constexpr int64_t kMostPackedColumns = 512;

// A b that is too large for L1 but serves few rows is read in place, this many rows at a time.
constexpr int64_t kStreamedDepth = 32;
constexpr int64_t kMostStreamedRows = 24;

constexpr int64_t kFitsL1 = 32 << 10;
constexpr int64_t kEpilogueBytes = 8 << 10;  // Of one finished block.
constexpr int kMostLookaheadLines = 16;
constexpr int64_t kLeadBytes = 24 << 10;  // How far the lookahead runs before the Dot form.

// L2 holds the panels, the block of b that is packed next, the partial sums and a stream of a.
int64_t quarter_of_l2() {
  static const int64_t bytes =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 1 << 19, 1 << 21);
  return bytes / 4;
}

// The work of one worker. Columns are counted through the whole batch.
struct Share {
  Range rows, columns;
};

class BlockedGemm final : public Product {
 public:
  BlockedGemm(const Gemm& gemm, const ImplicitMatrix* implicit_b)
      : gemm_(gemm),
        items_(graph::element_count(gemm.a.batch.shape)),
        rows_(gemm.a.rows),
        columns_(gemm.b.columns),
        depth_(gemm.a.columns),
        spec_(gemm.format,
              implicit_b != nullptr ? Form::Outer
                                    : choose_form(gemm.format, rows_, columns_, depth_,
                                                  gemm.a.strides, gemm.b.strides),
              rows_, columns_, depth_, gemm.a.strides, gemm.b.strides) {
    const bool small_b = bytes(depth_ * columns_) <= kFitsL1;
    const bool rows_are_vectors = gemm.b.strides.column == 1 && implicit_b == nullptr;
    if (spec_.form == Form::Dot) {
      block_for_dot();
    } else if (rows_are_vectors && (small_b || rows_ <= kMostStreamedRows)) {
      block_in_place(small_b);
    } else {
      block_for_panels(implicit_b);
    }
    if (!small_b && implicit_b == nullptr) plan_lookahead();
    spec_.prefetches_a = spec_.form == Form::Outer && gemm.a.strides.column == 1 &&
                         bytes(rows_ * depth_) > quarter_of_l2();
    if (depth_block_ >= depth_) spec_.fixed_depth = depth_;
    multiply_ = Kernel(spec_);
    is_tiny_ =
        small_b && !pack_ && depth_block_ >= depth_ && column_block_ >= columns_ && strip_ >= rows_;
  }

  void run(const void* const* operands, void* result, const Epilogue& epilogue,
           const Worker& worker) const override {
    const Job job{static_cast<const std::byte*>(operands[gemm_.a_operand]),
                  static_cast<const std::byte*>(operands[1 - gemm_.a_operand]),
                  static_cast<std::byte*>(result), epilogue, worker.own};
    if (is_tiny_ && worker.count == 1) return run_tiny(job, {0, items_});
    if (is_tiny_ && items_ >= worker.count) return run_tiny(job, share(items_, worker));
    const Share mine = share_of(worker);
    for (int64_t at = mine.columns.begin; at < mine.columns.end;) {
      const int64_t item = at / columns_, first = at % columns_;
      const Range columns{first, std::min(columns_, first + mine.columns.end - at)};
      for (int64_t row = mine.rows.begin; row < mine.rows.end; row += row_block_) {
        run_blocks(job, item, mine.rows.piece(row, row_block_), columns);
      }
      at += columns.size();
    }
  }

  size_t shared_bytes() const override { return 0; }
  size_t own_bytes() const override {
    return sums_offset_ + bytes((depth_block_ < depth_ ? row_block_ : strip_) * sums_stride());
  }

 private:
  struct Job {
    const std::byte *a, *b;
    std::byte* result;
    const Epilogue& epilogue;
    std::byte* scratch;
  };

  int64_t bytes(int64_t count) const { return gemm_.format.bytes(count); }
  int64_t sums_stride() const { return round_up(column_block_, 16); }

  void block_for_dot() {
    depth_block_ = depth_;
    row_block_ = rows_;
    strip_ = even_piece(rows_, 128, spec_.rows.tile);
    column_block_ = even_piece(columns_, std::max<int64_t>(kEpilogueBytes / bytes(strip_), 64),
                               std::max(spec_.columns.tile, gemm_.format.lanes()));
  }

  void block_in_place(bool small_b) {
    // A narrow b is one short stream however it is cut.
    const bool streams = !small_b && columns_ > spec_.columns.tile;
    depth_block_ = even_piece(depth_, streams ? kStreamedDepth : kPackedDepth, 4);
    block_columns_and_rows(streams ? quarter_of_l2() / bytes(rows_ + kStreamedDepth) : columns_);
  }

  void block_for_panels(const ImplicitMatrix* implicit_b) {
    const int64_t unit = implicit_b != nullptr ? implicit_b->depth_unit : gemm_.format.lanes();
    depth_block_ = std::min(even_piece(depth_, kPackedDepth, unit), depth_);
    stray_count_ = StrayColumns::count(gemm_.format, columns_, depth_block_, gemm_.a.strides);
    spec_ = {gemm_.format, Form::Outer, rows_, columns_ - stray_count_, depth_, spec_.a, spec_.b};
    spec_.read_panels(depth_block_);
    block_columns_and_rows(
        std::min<int64_t>(quarter_of_l2() / bytes(depth_block_), kMostPackedColumns));
    panel_bytes_ = bytes(spec_.panel_stride * ceil_div(column_block_, spec_.columns.tile));
    sums_offset_ = panel_bytes_;
    if (stray_count_ > 0) {
      sums_offset_ += strays_.emplace(spec_, stray_count_, depth_block_).scratch_bytes();
    }
    Multiply with_strays = spec_;
    with_strays.columns = {columns_, spec_.columns.tile};
    if (implicit_b != nullptr) {
      pack_ = implicit_b->make_packer(with_strays);
      return;
    }
    pack_ = [kernel = Kernel(Pack(with_strays, gemm_.b.strides)), strides = gemm_.b.strides,
             format = gemm_.format](const std::byte* b, Range depth, Range columns, std::byte* to) {
      const int64_t offset = depth.begin * strides.row + columns.begin * strides.column;
      kernel({b + format.bytes(offset), to, depth.size(), columns.size()});
    };
  }

  void block_columns_and_rows(int64_t most_columns) {
    column_block_ = even_piece(columns_, most_columns, spec_.columns.tile);
    const int64_t row_bytes = bytes(column_block_);
    strip_ = even_piece(rows_, kEpilogueBytes / row_bytes, spec_.rows.tile);
    // Partial sums are kept between blocks of depth, and only they limit the rows.
    row_block_ =
        depth_block_ < depth_ ? even_piece(rows_, 2 * quarter_of_l2() / row_bytes, strip_) : rows_;
  }

  bool b_runs_along_depth() const { return gemm_.b.strides.column != 1; }

  void plan_lookahead() {
    const auto [row, column] = gemm_.b.strides;
    if (row != 1 && column != 1) return;
    const int64_t columns = std::min(column_block_, columns_);
    const int64_t steps = spec_.steps(std::min(rows_, row_block_), columns, depth_block_);
    const int64_t lines = ceil_div(bytes(depth_block_ * columns), steps * kCacheLine);
    spec_.lookahead = {bytes(b_runs_along_depth() ? depth_block_ : columns),
                       bytes(b_runs_along_depth() ? column : row),
                       static_cast<int>(std::min<int64_t>(lines, kMostLookaheadLines))};
  }

  // Aims the lookahead at the part of b that is needed after this block, paced to arrive in time.
  void aim_lookahead(Multiply::Call& call, const std::byte* b, Range rows, Range depth,
                     Range columns) const {
    const Lookahead& ahead = spec_.lookahead;
    const Strides strides = gemm_.b.strides;
    int64_t next = depth.end * strides.row + columns.begin * strides.column;
    if (spec_.form == Form::Dot) {
      const int64_t lead = std::max<int64_t>(spec_.columns.tile, kLeadBytes / ahead.run);
      next = (columns.begin + lead) * strides.column;
    } else if (depth.end == depth_) {
      next = columns.end * strides.column;
    }
    const int64_t runs = b_runs_along_depth() ? columns.size() : depth.size();
    const int64_t steps = spec_.steps(rows.size(), columns.size(), depth.size());
    const int64_t step = ahead.run == ahead.stride
                             ? ceil_div(ahead.run * runs, steps)
                             : ceil_div(ahead.run, std::max<int64_t>(steps / runs, 1));
    call.ahead_run = b + bytes(next);
    call.ahead_offset = 0;
    call.ahead_step = std::min(step, ahead.lines * kCacheLine);
  }

  // The boundary between tiles that is nearest to an even split of the batch's columns.
  int64_t column_boundary(int part, int parts) const {
    const int64_t even = items_ * columns_ * part / parts, column = even % columns_;
    const int64_t unit = std::max(spec_.columns.tile, gemm_.format.lanes());
    const int64_t below = column / unit * unit, above = std::min(below + unit, columns_);
    return even - column + (column - below < above - column ? below : above);
  }

  // Workers form the grid whose slowest one finishes soonest. Those that differ in rows each fetch
  // the same b, and those that differ in columns the same a.
  Share share_of(const Worker& worker) const {
    if (worker.count == 1) return {{0, rows_}, {0, items_ * columns_}};
    constexpr int64_t kFetchBInRows = 12, kFetchAInColumns = 6;
    const int64_t tile = spec_.rows.tile, row_tiles = ceil_div(rows_, tile);
    int row_parts = 1;
    int64_t least = std::numeric_limits<int64_t>::max();
    for (int parts = 1; parts <= worker.count && parts <= row_tiles; ++parts) {
      const int across = worker.count / parts;
      if (across * parts != worker.count) continue;
      int64_t widest = 0;
      for (int i = 0; i < across; ++i) {
        widest = std::max(widest, column_boundary(i + 1, across) - column_boundary(i, across));
      }
      const int64_t cost =
          (ceil_div(row_tiles, parts) * tile + kFetchBInRows) * (widest + kFetchAInColumns);
      if (cost < least) std::tie(least, row_parts) = std::pair(cost, parts);
    }
    const int across = worker.count / row_parts;
    const auto [row, column] = std::div(worker.index, across);
    const auto row_boundary = [&](int part) {
      return std::min(ceil_div(row_tiles * part, row_parts) * tile, rows_);
    };
    return {{row_boundary(row), row_boundary(row + 1)},
            {column_boundary(column, across), column_boundary(column + 1, across)}};
  }

  // For a tiny product, working out shares and blocks would cost more than the arithmetic.
  void run_tiny(const Job& job, Range items) const {
    const bool direct = job.epilogue.function == nullptr;
    Multiply::Call call{{},    {},       job.scratch, direct ? columns_ : sums_stride(),
                        rows_, columns_, depth_};
    for (int64_t item = items.begin; item < items.end; ++item) {
      call.a = job.a + bytes(offset_of(gemm_.a.batch, item));
      call.b = job.b + bytes(offset_of(gemm_.b.batch, item));
      if (direct) call.c = job.result + bytes(item * rows_ * columns_);
      multiply_(call);
      if (!direct) finish(job.epilogue, call, item * rows_, {0, columns_});
    }
  }

  void run_blocks(const Job& job, int64_t item, Range rows, Range all_columns) const {
    const std::byte* const a = job.a + bytes(offset_of(gemm_.a.batch, item));
    const std::byte* const b = job.b + bytes(offset_of(gemm_.b.batch, item));
    const bool direct = job.epilogue.function == nullptr;
    Multiply::Call call{.c_stride = direct ? columns_ : sums_stride()};
    for (int64_t column = all_columns.begin; column < all_columns.end; column += column_block_) {
      const Range columns = all_columns.piece(column, column_block_);
      const bool has_strays = strays_ && columns.end == columns_;
      for (int64_t k = 0; k < depth_; k += depth_block_) {
        const Range depth = Range{0, depth_}.piece(k, depth_block_);
        if (pack_) pack_(b, depth, columns, job.scratch);
        if (spec_.lookahead.lines > 0) aim_lookahead(call, b, rows, depth, columns);
        call.b = pack_ ? job.scratch : b + bytes(gemm_.b.offset(0, k, column));
        call.columns = columns.size() - (has_strays ? stray_count_ : 0);
        call.depth = depth.size();
        call.accumulate = k > 0;
        if (has_strays) strays_->turn(call, job.scratch + panel_bytes_);
        for (int64_t row = rows.begin; row < rows.end; row += strip_) {
          const int64_t kept_rows = depth_block_ < depth_ ? row - rows.begin : 0;
          call.a = a + bytes(gemm_.a.offset(0, row, k));
          call.c = direct ? job.result + bytes((item * rows_ + row) * columns_ + column)
                          : job.scratch + sums_offset_ + bytes(kept_rows * call.c_stride);
          call.rows = rows.piece(row, strip_).size();
          multiply_(call);
          if (has_strays) strays_->multiply(call, job.scratch + panel_bytes_);
          if (!direct && depth.end == depth_)
            finish(job.epilogue, call, item * rows_ + row, columns);
        }
      }
    }
  }

  // Gives the epilogue what `call` computed, in one block for each of its items.
  void finish(const Epilogue& epilogue, const Multiply::Call& call, int64_t row,
              Range columns) const {
    Block block{call.c, call.c_stride, 0, row, 0, columns.begin, columns.size()};
    int64_t left = call.rows;
    if (gemm_.is_transposed) {
      block = {call.c, 1, 0, row * columns_ + columns.begin, 0, 0, 1};
      left = columns.size();
    }
    if (block.first_row >= gemm_.epilogue_rows) {
      block.batch = block.first_row / gemm_.epilogue_rows;
      block.first_row %= gemm_.epilogue_rows;
    }
    for (; left > 0; left -= block.rows, block.first_row = 0, ++block.batch) {
      block.rows = std::min(left, gemm_.epilogue_rows - block.first_row);
      epilogue.function(epilogue.buffers, &block);
      block.values =
          static_cast<const std::byte*>(block.values) + bytes(block.rows * block.row_stride);
    }
  }

  Gemm gemm_;
  int64_t items_, rows_, columns_, depth_;
  Multiply spec_;
  Kernel<Multiply> multiply_;
  Packer pack_;
  int stray_count_ = 0;
  std::optional<StrayColumns> strays_;

  // The loops, from the outside in. One call of the kernel takes a strip of rows.
  int64_t row_block_ = 0, column_block_ = 0, depth_block_ = 0, strip_ = 0;

  // A worker's scratch holds the panels, the stray columns, and sums that the epilogue will read.
  int64_t panel_bytes_ = 0, sums_offset_ = 0;
  bool is_tiny_ = false;  // One call of the kernel takes a whole item.
};

}  // namespace

std::unique_ptr<Product> make_gemm(const Gemm& gemm, const ImplicitMatrix* implicit_b) {
  return std::make_unique<BlockedGemm>(gemm, implicit_b);
}

}  // namespace dy2st::kernels::cpu
