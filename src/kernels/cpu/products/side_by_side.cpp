#include "kernels/cpu/products/side_by_side.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/products/conv_result.h"

namespace dy2st::kernels::cpu {
namespace {

class SideBySide final : public Product {
 public:
  SideBySide(std::unique_ptr<Product> wide, int64_t filters, int64_t positions)
      : wide_(std::move(wide)), filters_(filters), positions_(positions) {}

  void run(const void* const* operands, void* result, const Epilogue& epilogue,
           const Worker& worker) const override {
    ConvResult target{static_cast<float*>(result), epilogue, filters_, positions_};
    void* const buffers[] = {&target};
    wide_->run(operands, nullptr, {split, buffers}, worker);
  }

  size_t shared_bytes() const override { return wide_->shared_bytes(); }
  size_t own_bytes() const override { return wide_->own_bytes(); }

 private:
  static void split(void* const* buffers, const Block* wide) {
    const auto& target = *static_cast<const ConvResult*>(buffers[0]);
    Block block = *wide;
    block.batch = wide->first_column / target.positions;
    block.first_column %= target.positions;
    for (int64_t done = 0; done < wide->columns; done += block.columns) {
      block.values = static_cast<const float*>(wide->values) + done;
      block.columns = std::min(wide->columns - done, target.positions - block.first_column);
      target.take(block);
      block.first_column = 0;
      ++block.batch;
    }
  }

  std::unique_ptr<Product> wide_;
  int64_t filters_, positions_;
};

}  // namespace

std::unique_ptr<Product> split_into_images(std::unique_ptr<Product> wide, int64_t filters,
                                           int64_t positions) {
  return std::make_unique<SideBySide>(std::move(wide), filters, positions);
}

}  // namespace dy2st::kernels::cpu
