#include "kernels/cpu/products/gemm.h"

#include <optional>

#include "kernels/cpu/products/blocking.h"
#include "kernels/cpu/products/pack.h"
#include "kernels/cpu/products/shares.h"
#include "kernels/cpu/products/small.h"
#include "kernels/cpu/products/stray_columns.h"
#include "kernels/cpu/products/streamed.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr int64_t kLeadBytes = 24 << 10;  // How far the lookahead runs before the Dot form.

Packer matrix_packer(const Multiply& reader, Strides strides) {
  return [kernel = Kernel(Pack(reader, strides)), strides, format = reader.format](
             const std::byte* b, Range depth, Range columns, std::byte* panels) {
    const int64_t offset = depth.begin * strides.row + columns.begin * strides.column;
    kernel({b + format.b_bytes(offset), panels, depth.size(), columns.size()});
  };
}

class BlockedGemm final : public Product {
 public:
  BlockedGemm(const Gemm& gemm, const ImplicitMatrix* implicit_b)
      : gemm_(gemm),
        items_(product_of(gemm.a.batch.shape)),
        rows_(gemm.a.rows),
        columns_(gemm.b.columns),
        depth_(gemm.a.columns),
        blocks_(choose_blocking(gemm.format, gemm.a, gemm.b,
                                implicit_b != nullptr ? implicit_b->depth_unit : 0)),
        multiply_(blocks_.kernel) {
    const Multiply& kernel = blocks_.kernel;
    if (blocks_.packs_b()) {
      Multiply with_strays = kernel;
      with_strays.tile_columns(gemm.b.columns, kernel.columns.tile);
      pack_ = implicit_b != nullptr ? implicit_b->make_packer(with_strays)
                                    : matrix_packer(with_strays, gemm.b.strides);
    }
    if (blocks_.stray_columns > 0) {
      strays_.emplace(kernel, blocks_.stray_columns, Number(blocks_.depth, gemm.a.columns.is_open));
    }
    strays_offset_ = bytes(kernel.panel_stride * ceil_div(blocks_.columns, kernel.columns.tile));
    a_offset_ = strays_offset_ + (strays_ ? strays_->scratch_bytes() : 0);
    sums_offset_ = a_offset_;
    if (blocks_.copies_a) {
      const Format format = gemm.format.with_b(gemm.format.dtype);
      const Tiling pieces = Tiling::of_vectors(gemm.a.columns, kCopiedDepth, format.lanes());
      copy_a_ = Kernel(Pack(format, pieces, gemm.a.strides, kernel.a.row));
      sums_offset_ += bytes(round_up(blocks_.strip, format.lanes()) * kernel.a.row);
    }
  }

  void run(const void* const* operands, void* result, const Epilogue& epilogue,
           const Worker& worker) const override {
    const Job job{static_cast<const std::byte*>(operands[gemm_.a_operand]),
                  static_cast<const std::byte*>(operands[1 - gemm_.a_operand]),
                  static_cast<std::byte*>(result), epilogue, worker.own};
    const Rectangle mine =
        share({items_, rows_, columns_, blocks_.kernel.rows.tile, blocks_.column_unit()}, worker);
    for (int64_t at = mine.columns.begin; at < mine.columns.end;) {
      const int64_t item = at / columns_, first = at % columns_;
      const Range columns{first, std::min(columns_, first + mine.columns.end - at)};
      for (int64_t row = mine.rows.begin; row < mine.rows.end; row += blocks_.rows) {
        for (int64_t column = first; column < columns.end; column += blocks_.columns) {
          run_block(job, item, mine.rows.piece(row, blocks_.rows),
                    columns.piece(column, blocks_.columns));
        }
      }
      at += columns.size();
    }
  }

  size_t shared_bytes() const override { return 0; }
  size_t own_bytes() const override {
    return sums_offset_ +
           bytes((keeps_partial_sums() ? blocks_.rows : blocks_.strip) * sums_stride());
  }

 private:
  struct Job {
    const std::byte *a, *b;
    std::byte* result;  // Null if there is an epilogue.
    const Epilogue& epilogue;
    std::byte* scratch;
  };

  int64_t bytes(int64_t count) const { return gemm_.format.bytes(count); }
  int64_t b_bytes(int64_t count) const { return gemm_.format.b_bytes(count); }
  int64_t sums_stride() const { return in_whole_lines(blocks_.columns); }
  bool keeps_partial_sums() const { return blocks_.depth < depth_; }

  void run_block(const Job& job, int64_t item, Range rows, Range columns) const {
    const std::byte* const a = job.a + bytes(gemm_.a.batch.offset_of(item));
    const std::byte* const b = job.b + b_bytes(gemm_.b.batch.offset_of(item));
    const bool direct = job.result != nullptr, has_strays = strays_ && columns.end == columns_;
    Multiply::Call call{.c_stride = direct ? columns_ : sums_stride(),
                        .columns = columns.size() - (has_strays ? blocks_.stray_columns : 0)};
    for (int64_t k = 0; k < depth_; k += blocks_.depth) {
      const Range depth = Range{0, depth_}.piece(k, blocks_.depth);
      call.b = pack_ ? job.scratch : b + b_bytes(gemm_.b.offset(0, k, columns.begin));
      call.depth = depth.size();
      call.accumulate = k > 0;
      if (pack_) pack_(b, depth, columns, job.scratch);
      if (has_strays) strays_->turn(call, job.scratch + strays_offset_);
      if (blocks_.kernel.lookahead.lines > 0) aim_lookahead(call, b, rows, depth, columns);
      for (int64_t row = rows.begin; row < rows.end; row += blocks_.strip) {
        const int64_t kept_rows = keeps_partial_sums() ? row - rows.begin : 0;
        const int64_t result_row = item * rows_ + row;
        call.a = a + bytes(gemm_.a.offset(0, row, k));
        call.c = direct ? job.result + bytes(result_row * columns_ + columns.begin)
                        : job.scratch + sums_offset_ + bytes(kept_rows * call.c_stride);
        call.rows = rows.piece(row, blocks_.strip).size();
        if (copy_a_) {
          copy_a_({call.a, job.scratch + a_offset_, call.rows, call.depth});
          call.a = job.scratch + a_offset_;
        }
        multiply_(call);
        if (has_strays) strays_->multiply(call, job.scratch + strays_offset_);
        if (direct || depth.end < depth_) continue;
        gemm_.finish(job.epilogue, call.c, call.c_stride, {result_row, result_row + call.rows},
                     columns);
      }
    }
  }

  // Aims the lookahead at the part of b that is needed after this block, paced to arrive in time.
  void aim_lookahead(Multiply::Call& call, const std::byte* b, Range rows, Range depth,
                     Range columns) const {
    const Lookahead& ahead = blocks_.kernel.lookahead;
    const Strides strides = gemm_.b.strides;
    int64_t next = depth.end * strides.row + columns.begin * strides.column;
    if (blocks_.kernel.form == Form::Dot) {
      const int64_t lead = std::max<int64_t>(blocks_.kernel.columns.tile, kLeadBytes / ahead.run);
      next = (columns.begin + lead) * strides.column;
    } else if (depth.end == depth_) {
      next = columns.end * strides.column;
    }
    const int64_t runs = strides.column == 1 ? depth.size() : columns.size();
    const int64_t steps = blocks_.kernel.steps(rows.size(), columns.size(), depth.size());
    const int64_t step = !ahead.has_gaps ? ceil_div(ahead.run * runs, steps)
                                         : ceil_div(ahead.run, std::max<int64_t>(steps / runs, 1));
    call.ahead_run = b + b_bytes(next);
    call.ahead_offset = 0;
    call.ahead_step = std::min(step, ahead.lines * kCacheLine);
  }

  Gemm gemm_;
  int64_t items_, rows_, columns_, depth_;
  Blocking blocks_;
  Kernel<Multiply> multiply_;
  Packer pack_;
  Kernel<Pack> copy_a_;
  std::optional<StrayColumns> strays_;

  // What follows the panels in a worker's scratch. The sums are for the epilogue to read.
  int64_t strays_offset_, a_offset_, sums_offset_;
};

}  // namespace

void Gemm::finish(const Epilogue& epilogue, const std::byte* values, int64_t row_stride, Range rows,
                  Range columns) const {
  Block block{values, row_stride, 0, rows.begin, 0, columns.begin, columns.size()};
  int64_t left = rows.size();
  if (is_transposed) {
    // Several rows come only whole and adjacent.
    block = {values, 1, 0, rows.begin * b.columns + columns.begin, 0, 0, 1};
    left *= columns.size();
  }
  if (block.first_row >= epilogue_rows) {
    block.batch = block.first_row / epilogue_rows;
    block.first_row %= epilogue_rows;
  }
  for (; left > 0; left -= block.rows, block.first_row = 0, ++block.batch) {
    block.rows = std::min(left, epilogue_rows - block.first_row);
    epilogue.function(epilogue.buffers, &block);
    block.values =
        static_cast<const std::byte*>(block.values) + format.bytes(block.rows * block.row_stride);
  }
}

std::unique_ptr<Product> make_gemm(const Gemm& gemm, const ImplicitMatrix* implicit_b) {
  if (implicit_b == nullptr) {
    if (auto small = make_small_gemm(gemm)) return small;
    if (auto streamed = make_streamed_gemm(gemm)) return streamed;
  }
  return std::make_unique<BlockedGemm>(gemm, implicit_b);
}

}  // namespace dy2st::kernels::cpu
