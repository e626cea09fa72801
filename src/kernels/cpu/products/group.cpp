// Group, by a counting sort. Each worker counts and then places a range of the writes, so the order
// does not depend on the threads.
#include <algorithm>
#include <cstdint>

#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/shares.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr int64_t kMostParts = 16, kWritesAhead = 16;

class Group final : public Product {
 public:
  Group(int64_t writes, int64_t stride, int64_t rows)
      : writes_(writes),
        stride_(stride),
        rows_(rows),
        most_parts_(std::clamp<int64_t>(writes / (rows + 1), 1, kMostParts)) {}

  void run(const void* const* operands, void* result, const Epilogue& /*unused*/,
           const Worker& worker) const override {
    const int64_t rows = rows_, stride = stride_;
    const int64_t parts = std::min<int64_t>(most_parts_, worker.count);
    const auto* const indices = static_cast<const int64_t*>(operands[0]);
    const auto row_of = [=](int64_t i) { return std::min<uint64_t>(indices[i * stride], rows); };
    auto* const tallies = reinterpret_cast<int64_t*>(worker.shared);  // [parts, rows + 1]
    auto* const starts = static_cast<int64_t*>(result);
    int64_t *const counts = starts + rows, *const order = counts + rows;

    const int64_t part = std::min<int64_t>(worker.index, parts);  // Those past the last have none.
    const int64_t begin = writes_ * part / parts;
    const int64_t end = std::min(writes_ * (part + 1) / parts, writes_);
    int64_t* const own = tallies + part * (rows + 1);
    if (part < parts) std::fill_n(own, rows + 1, 0);
    for (int64_t i = begin; i < end; ++i) ++own[row_of(i)];
    worker.barrier();
    for (int64_t row = 0, next = 0; worker.index == 0 && row <= rows; ++row) {
      const int64_t first = next;
      for (int64_t p = 0; p < parts; ++p) {
        int64_t& tally = tallies[p * (rows + 1) + row];
        next += tally;
        tally = next - tally;
      }
      if (row < rows) starts[row] = first, counts[row] = next - first;
    }
    worker.barrier();
    for (int64_t i = begin; i < end; ++i) {
      if (i + kWritesAhead < end) __builtin_prefetch(order + own[row_of(i + kWritesAhead)], 1);
      order[own[row_of(i)]++] = i;
    }
  }

  size_t shared_bytes() const override { return most_parts_ * (rows_ + 1) * sizeof(int64_t); }
  size_t own_bytes() const override { return 0; }

 private:
  int64_t writes_, stride_, rows_, most_parts_;
};

}  // namespace

std::unique_ptr<Product> make_group(const Layout& indices, int64_t rows) {
  return std::make_unique<Group>(indices.shape[0], indices.strides[0], rows);
}

}  // namespace dy2st::kernels::cpu
