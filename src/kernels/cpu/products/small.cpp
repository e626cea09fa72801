#include "kernels/cpu/products/small.h"

#include <bit>
#include <limits>

#include "kernels/cpu/products/blocking.h"
#include "kernels/cpu/products/pack.h"
#include "kernels/cpu/products/shares.h"

namespace dy2st::kernels::cpu {
namespace {

using loop::Value;

// Past these, a second thread or fetching b ahead of time begins to pay.
constexpr int64_t kMostMultiplyAdds = 1 << 17;
constexpr int64_t kMostOperandBytes = 128 << 10;
constexpr int64_t kMostResultBytes = 16 << 10;
constexpr int64_t kMostPanelBytes = 16 << 10;  // They are on the stack.

constexpr int kSumsInFlight = 8;  // Two FMAs start in a cycle, and each takes four.
constexpr int kMostChains = 4;
constexpr int64_t kStepOverhead = 1, kTileOverhead = 4;  // In half cycles, as all costs are.

// The items along the last batch axis.
struct Items {
  struct Call {
    const std::byte *a, *b;
    std::byte* c;
    int64_t count;
  };

  static constexpr const char* kName = "small";
  void emit(loop::Builder& b) const {
    emit(argument(b, offsetof(Call, a)), argument(b, offsetof(Call, b)),
         argument(b, offsetof(Call, c)), argument(b, offsetof(Call, count)));
  }
  void emit(Value a, Value b, Value c, Value count) const;
  auto operator<=>(const Items&) const = default;

  Format format;
  Multiply multiply;
  Pack pack;  // Used only if the other reads panels.
  Number rows, columns, depth;
  Number a_stride, b_stride;  // Between items.
};

void Items::emit(Value a, Value b, Value c, Value count) const {
  loop::Builder& builder = a.builder();
  const Value height = read(builder, rows), width = read(builder, columns);
  const Value length = read(builder, depth);
  const bool packs = multiply.reads_panels();
  const Value panels = packs ? builder.stack_buffer(kMostPanelBytes) : Value();
  builder.for_range(0, count, 1, [&](Value item) {
    const auto at = [&](Value first, Value stride) {
      return loop::pointer_to(format.dtype, {first, item * stride});
    };
    const Value matrix = at(b, read(builder, b_stride));
    if (packs) pack.emit(matrix, panels, length, width);
    multiply.emit({at(a, read(builder, a_stride)), packs ? panels : matrix, at(c, height * width),
                   width, height, width, length, builder.int64(0)});
  });
}

// Tries every tile that fits the registers. `across` counts sums in a row of the result, and a
// step of the inner loop is bound by its FMAs, its loads or their latency.
void choose_tile(Multiply& kernel, int64_t rows, Number columns, int64_t depth) {
  const bool is_dot = kernel.form == Form::Dot;
  const int unit = is_dot ? 1 : kernel.lanes;
  const int64_t across = ceil_div(columns, unit), steps = ceil_div(depth, kernel.lanes / unit);
  const auto chains_for = [&](int64_t sums) {
    const int64_t wanted = std::min<int64_t>({kSumsInFlight / sums, steps / 4, kMostChains});
    return static_cast<int>(std::bit_floor<uint64_t>(std::max<int64_t>(wanted, 1)));
  };
  int64_t least = std::numeric_limits<int64_t>::max();
  for (const int width : {1, 2, 3, 4, 8}) {
    if (is_dot && width == 3) continue;  // Its sums would not fill a store.
    const int64_t wide = std::min<int64_t>(width, across);
    const int64_t tallest =
        std::min<int64_t>(kernel.format.accumulators() / wide, Multiply::kMostRows);
    const int64_t tall = even_piece(rows, tallest);
    const int chains = chains_for(tall * wide);
    const auto cost = [&](int64_t r, int64_t w) -> int64_t {
      if (r * w == 0) return 0;
      const int64_t step = std::max<int64_t>({r * w, r + w, kSumsInFlight / chains});
      const int64_t lane_sums = is_dot ? r * std::max<int64_t>(2 * w, kernel.lanes) : 0;
      return (step + kStepOverhead) * steps + lane_sums + r + w + kTileOverhead;
    };
    const auto strip = [&](int64_t r) {
      return across / wide * cost(r, wide) + cost(r, across % wide);
    };
    const int64_t total = rows / tall * strip(tall) + strip(rows % tall);
    if (total >= least) continue;
    least = total;
    kernel.rows = {rows, tall};
    kernel.tile_columns(columns, width * unit);
    kernel.chains = chains;
  }
}

Number last_stride(const Layout& batch) {
  return batch.shape.empty() ? Number(0) : batch.stride(batch.shape.size() - 1);
}

std::optional<Items> plan_items(const Gemm& gemm) {
  const auto& [format, a, b] = std::tie(gemm.format, gemm.a, gemm.b);
  const Number rows = a.rows, columns = b.columns, depth = a.columns;
  if (format.widens_b() ||
      format.bytes(std::max<int64_t>(rows, columns) * depth) > kMostOperandBytes ||
      format.bytes(rows * columns) > kMostResultBytes ||
      rows * columns * depth > kMostMultiplyAdds) {
    return std::nullopt;
  }
  const Form form = choose_form(format, rows, columns, depth, a.strides, b.strides);
  Multiply kernel(format, form, rows, columns, depth, a.strides, b.strides);
  if ((form == Form::Dot ? depth : columns) <= format.fewest_lanes()) {
    kernel.lanes = format.fewest_lanes();
    kernel.tile_columns(columns, kernel.columns.tile);
  }
  // Open sizes keep the usual tiles, of which there are few.
  if (!rows.is_open && !columns.is_open) choose_tile(kernel, rows, columns, depth);
  // A gather is cheaper than a copy if it is done once, but not than a transpose.
  const bool is_reused = rows > kernel.rows.tile || b.strides.row == 1;
  if (form == Form::Outer && b.strides.column != 1 && is_reused) {
    kernel.read_panels(depth);
    const int64_t panels = ceil_div(columns, kernel.columns.tile);
    if (format.bytes(panels * kernel.panel_stride) > kMostPanelBytes) return std::nullopt;
  }
  return Items{format,  kernel, Pack(kernel, b.strides), rows,
               columns, depth,  last_stride(a.batch),    last_stride(b.batch)};
}

class SmallGemm final : public Product {
 public:
  SmallGemm(const Gemm& gemm, const Items& items)
      : gemm_(gemm),
        items_(product_of(gemm.a.batch.shape)),
        run_length_(gemm.a.batch.shape.empty() ? 1 : gemm.a.batch.shape.back()),
        item_bytes_(gemm.format.bytes(gemm.a.rows * gemm.b.columns)),
        kept_items_(std::clamp<int64_t>(kEpilogueBytes / item_bytes_, 1, run_length_)),
        kernel_(items) {}

  void run(const void* const* operands, void* result, const Epilogue& epilogue,
           const Worker& worker) const override {
    const auto start = [&](int operand, const Matrices& matrices, int64_t item) {
      return static_cast<const std::byte*>(operands[operand]) +
             gemm_.format.bytes(matrices.batch.offset_of(item));
    };
    const Range mine = worker.count == 1 ? Range{0, items_} : share(items_, worker);
    for (int64_t item = mine.begin, count = 0; item < mine.end; item += count) {
      count =
          std::min(mine.end - item, run_length_ - (item < run_length_ ? item : item % run_length_));
      if (result == nullptr) count = std::min(count, kept_items_);
      kernel_(
          {start(gemm_.a_operand, gemm_.a, item), start(1 - gemm_.a_operand, gemm_.b, item),
           result != nullptr ? static_cast<std::byte*>(result) + item * item_bytes_ : worker.own,
           count});
      if (result != nullptr) continue;
      const Range rows{item * gemm_.a.rows, (item + count) * gemm_.a.rows};
      gemm_.finish(epilogue, worker.own, gemm_.b.columns, rows, {0, gemm_.b.columns});
    }
  }

  size_t shared_bytes() const override { return 0; }
  size_t own_bytes() const override { return kept_items_ * item_bytes_; }

 private:
  Gemm gemm_;
  int64_t items_, run_length_, item_bytes_;
  int64_t kept_items_;  // In scratch, for the epilogue.
  Kernel<Items> kernel_;
};

}  // namespace

std::unique_ptr<Product> make_small_gemm(const Gemm& gemm) {
  const std::optional<Items> items = plan_items(gemm);
  return items ? std::make_unique<SmallGemm>(gemm, *items) : nullptr;
}

std::optional<loop::Function> small_gemm_function(const Gemm& gemm) {
  const std::optional<Items> items = plan_items(gemm);
  if (!items) return std::nullopt;
  const Numbers& shape = gemm.a.batch.shape;
  const int64_t item_size = gemm.a.rows * gemm.b.columns;
  if (product_of(shape) > kMostMultiplyAdds / (item_size * gemm.a.columns)) return std::nullopt;

  loop::Builder builder(gemm.format.machine(), Items::kName);
  const Numbers result_strides = dense_strides(shape);
  const std::function<void(size_t, Value, Value, Value)> emit_from = [&](size_t axis, Value a,
                                                                         Value b, Value c) {
    if (axis + 1 >= shape.size()) {
      return items->emit(a, b, c, builder.int64(shape.empty() ? 1 : shape.back()));
    }
    builder.for_range(0, shape[axis], 1, [&](Value i) {
      const auto at = [&](Value first, int64_t stride) {
        return loop::pointer_to(gemm.format.dtype, {first, i * stride});
      };
      emit_from(axis + 1, at(a, gemm.a.batch.strides[axis]), at(b, gemm.b.batch.strides[axis]),
                at(c, result_strides[axis] * item_size));
    });
  };
  emit_from(0, builder.parameter(gemm.a_operand), builder.parameter(1 - gemm.a_operand),
            builder.parameter(2));
  return builder.finish();
}

}  // namespace dy2st::kernels::cpu
