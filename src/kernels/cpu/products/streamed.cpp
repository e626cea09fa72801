#include "kernels/cpu/products/streamed.h"

#include <algorithm>

#include "kernels/cpu/products/shares.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr int kStreams = 8;

// With more rows the arithmetic counts, and fetching ahead of it does better.
constexpr int64_t kMostDotRows = 4, kMostOuterRows = 6;
constexpr int64_t kLeastBytes = 128 << 10;  // Of b.
constexpr int64_t kLeastRunBytes = 1 << 9;  // Of a row or a column of b, to pay for a call.
constexpr int64_t kBlockBytes = 64 << 10;   // Of the sums that a worker has under way.

template <class Float>
class Streamed : public Product {
 protected:
  explicit Streamed(const Gemm& gemm)
      : gemm_(gemm),
        rows_(gemm.a.rows),
        columns_(gemm.b.columns),
        depth_(gemm.a.columns),
        block_(in_whole_lines(even_piece(columns_, kBlockBytes / sizeof(Float) / rows_))) {}

  size_t block_bytes() const { return rows_ * block_ * sizeof(Float); }

  Multiply::Call call_at(const void* const* operands, int64_t k, int64_t column, Float* c) const {
    const auto at = [&](int operand) { return static_cast<const std::byte*>(operands[operand]); };
    return {.a = at(gemm_.a_operand) + gemm_.format.bytes(gemm_.a.offset(0, 0, k)),
            .b = at(1 - gemm_.a_operand) + gemm_.format.b_bytes(gemm_.b.offset(0, k, column)),
            .c = reinterpret_cast<std::byte*>(c),
            .rows = rows_};
  }

  // Calls `fill(columns, to, row_stride)` for each block of this worker's share of the result.
  template <class Fill>
  void for_blocks(void* result, const Epilogue& epilogue, const Worker& worker, Fill fill) const {
    const Range mine = share_lines(worker.index, worker.count);
    for (int64_t first = mine.begin; first < mine.end; first += block_) {
      const Range columns = mine.piece(first, block_);
      if (result != nullptr) {
        fill(columns, static_cast<Float*>(result) + first, columns_);
      } else {
        fill(columns, reinterpret_cast<Float*>(worker.own), block_);
        gemm_.finish(epilogue, worker.own, block_, {0, rows_}, columns);
      }
    }
  }

  // A share of the columns, in whole cache lines.
  Range share_lines(int index, int count) const {
    constexpr int64_t kLine = in_whole_lines(1);
    const Range lines = share(ceil_div(columns_, kLine), {index, count});
    return {lines.begin * kLine, std::min(lines.end * kLine, columns_)};
  }

  Gemm gemm_;
  int64_t rows_, columns_, depth_;
  int64_t block_;  // Of columns.
};

// For a b whose columns are contiguous. Each stream is a run of them.
template <class Float>
class StreamedColumns final : public Streamed<Float> {
  using Base = Streamed<Float>;
  using Base::gemm_, Base::rows_, Base::depth_;

 public:
  explicit StreamedColumns(const Gemm& gemm)
      : Base(gemm), streams_(rows_ == 1 ? kStreams : kStreams / 2) {
    Multiply spec(gemm.format, Form::Dot, rows_, streams_, gemm.a.columns, gemm.a.strides,
                  {1, {0, true}});
    spec.tile_columns(streams_, streams_);
    spread_ = Kernel(spec);
    spec.tile_columns(1, 1);
    single_ = Kernel(spec);
  }

  void run(const void* const* operands, void* result, const Epilogue& epilogue,
           const Worker& worker) const override {
    this->for_blocks(result, epilogue, worker, [&](Range columns, Float* to, int64_t stride) {
      const int64_t gap = columns.size() / streams_;
      Multiply spec = spread_.spec();
      spec.b.column.value = gap * gemm_.b.strides.column;
      const auto multiply = [&](const Kernel<Multiply>& kernel, int64_t column, int64_t count) {
        Float sums[kMostDotRows * kStreams];
        Multiply::Call call = this->call_at(operands, 0, columns.begin + column, sums);
        call.c_stride = call.columns = count;
        call.depth = depth_;
        kernel(call, spec);
        for (int64_t r = 0; r < rows_; ++r) {
          for (int64_t s = 0; s < count; ++s)
            to[r * stride + column + s * gap] = sums[r * count + s];
        }
      };
      for (int64_t i = 0; i < gap; ++i) multiply(spread_, i, streams_);
      for (int64_t i = gap * streams_; i < columns.size(); ++i) multiply(single_, i, 1);
    });
  }

  size_t shared_bytes() const override { return 0; }
  size_t own_bytes() const override { return this->block_bytes(); }

 private:
  int streams_;
  Kernel<Multiply> spread_, single_;
};

// For a b whose rows are contiguous. Each stream is a run of them, so workers divide the depth, and
// then add up their parts.
template <class Float>
class StreamedRows final : public Streamed<Float> {
  using Base = Streamed<Float>;
  using Base::gemm_, Base::rows_, Base::columns_, Base::depth_, Base::block_;

 public:
  explicit StreamedRows(const Gemm& gemm)
      : Base(gemm),
        pitch_(in_whole_lines(columns_)),
        most_parts_(std::clamp<int64_t>(depth_ / kLeastPartDepth, 1, kMostParts)) {
    const Strides a{gemm.a.strides.row, {0, true}}, b{{0, true}, 1};
    Multiply spec(gemm.format, Form::Outer, rows_, gemm.b.columns, 0, a, b);
    tile_ = spec.columns.tile;
    block_ = round_up(block_, std::max<int64_t>(tile_, in_whole_lines(1)));
    multiply_ = Kernel(spec);
  }

  void run(const void* const* operands, void* result, const Epilogue& epilogue,
           const Worker& worker) const override {
    int parts = std::min(worker.planned, most_parts_);
    while (worker.planned % parts != 0) --parts;
    for (int index = worker.index; index < worker.planned; index += worker.count) {
      sum_part(operands, worker, {index % parts, parts}, {index / parts, worker.planned / parts});
    }
    worker.barrier();
    this->for_blocks(result, epilogue, worker, [&](Range columns, Float* to, int64_t stride) {
      for (int p = 0; p < parts; ++p) {
        combine(to, stride, sums_of(worker, p) + columns.begin, pitch_, columns.size(), p > 0);
      }
    });
  }

  size_t shared_bytes() const override { return most_parts_ * rows_ * pitch_ * sizeof(Float); }
  size_t own_bytes() const override { return this->block_bytes(); }

 private:
  static constexpr int64_t kMostParts = 16, kLeastPartDepth = 64;

  Float* sums_of(const Worker& worker, int part) const {
    return reinterpret_cast<Float*>(worker.shared) + part * rows_ * pitch_;
  }

  // For one share of the depth and one of the columns.
  void sum_part(const void* const* operands, const Worker& worker, const Worker& down,
                const Worker& across) const {
    const Range depth = share(depth_, down);
    const Range tiles = share(ceil_div(columns_, tile_), across);
    const Range mine{tiles.begin * tile_, std::min(tiles.end * tile_, columns_)};
    auto* const later = reinterpret_cast<Float*>(worker.own);
    const int64_t piece = even_piece(depth.size(), kLongestSum * kStreams, kStreams);
    for (int64_t first = mine.begin; first < mine.end; first += block_) {
      const Range columns = mine.piece(first, block_);
      Float* const sums = sums_of(worker, down.index) + first;
      multiply(operands, depth.piece(depth.begin, piece), columns, sums, pitch_);
      for (int64_t k = depth.begin + piece; k < depth.end; k += piece) {
        multiply(operands, depth.piece(k, piece), columns, later, block_);
        combine(sums, pitch_, later, block_, columns.size(), true);
      }
    }
  }

  void multiply(const void* const* operands, Range depth, Range columns, Float* to,
                int64_t stride) const {
    Multiply spec = multiply_.spec();
    const auto add_rows = [&](int64_t first, int64_t count, int64_t gap) {
      spec.a.column.value = gap * gemm_.a.strides.column;
      spec.b.row.value = gap * gemm_.b.strides.row;
      Multiply::Call call = this->call_at(operands, depth.begin + first, columns.begin, to);
      call.c_stride = stride;
      call.columns = columns.size();
      call.depth = count;
      call.accumulate = first > 0;
      multiply_(call, spec);
    };
    int64_t gap = depth.size() / kStreams;
    if (gap > 0 && gap % 2 == 0) --gap;  // So that the streams fall in different cache sets.
    const int64_t rest = depth.size() - gap * kStreams;
    for (int64_t i = 0; i < gap; ++i) add_rows(i, kStreams, gap);
    if (rest > 0) add_rows(gap * kStreams, rest, 1);
  }

  void combine(Float* to, int64_t to_stride, const Float* from, int64_t from_stride, int64_t count,
               bool adds) const {
    for (int64_t r = 0; r < rows_; ++r, to += to_stride, from += from_stride) {
      if (adds) {
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) to[i] += from[i];
      } else {
        std::copy_n(from, count, to);
      }
    }
  }

  int64_t pitch_;  // Of the rows of a part's sums.
  int most_parts_;
  int64_t tile_;
  Kernel<Multiply> multiply_;
};

template <template <class> class Method>
std::unique_ptr<Product> make(const Gemm& gemm) {
  if (gemm.format.dtype == graph::DType::Float32) return std::make_unique<Method<float>>(gemm);
  return std::make_unique<Method<double>>(gemm);
}

}  // namespace

std::unique_ptr<Product> make_streamed_gemm(const Gemm& gemm) {
  const auto& [format, a, b] = std::tie(gemm.format, gemm.a, gemm.b);
  if (product_of(a.batch.shape) != 1 || format.bytes(b.rows * b.columns) < kLeastBytes) {
    return nullptr;
  }
  if (a.rows <= kMostOuterRows && b.strides.column == 1 &&
      format.bytes(b.columns) >= kLeastRunBytes) {
    return make<StreamedRows>(gemm);
  }
  if (a.rows <= kMostDotRows && b.strides.row == 1 && a.strides.column == 1 &&
      format.bytes(b.rows) >= kLeastRunBytes) {
    return make<StreamedColumns>(gemm);
  }
  return nullptr;
}

}  // namespace dy2st::kernels::cpu
