// Attention, a block of queries against a block of keys at a time. softmax.h has the method.
#include <bit>

#include "kernels/cpu/products/head_product.h"
#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/shares.h"
#include "kernels/cpu/products/softmax.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr int64_t kKeyBlock = 256;  // A multiple of every tile of columns.

class Attention final : public Product {
 public:
  Attention(Format format, const std::vector<Layout>& operands, const Layout& result,
            graph::AttentionOptions options)
      : format_(format),
        causal_(options.causal),
        has_bias_(operands.size() == 4),
        q_(operands[0]),
        bias_(has_bias_ ? Matrices(operands[3]) : Matrices()),
        result_(result),
        heads_(product_of(q_.batch.shape)),
        keys_(operands[1].size(q_.batch.shape.size())),
        // The extra vector keeps the rows of a tile out of each other's cache sets.
        scores_stride_(
            round_up(keys_.is_open ? kKeyBlock : std::min(keys_.value, kKeyBlock), format.lanes()) +
            format.lanes()),
        sums_stride_(round_up(result_.columns, format.lanes()), result_.columns.is_open),
        score_(scoring(format, q_, Matrices(operands[1]).transposed())),
        weigh_(weighting(format, q_.rows, {scores_stride_, 1}, Matrices(operands[2]))),
        softmax_({format, std::bit_cast<int64_t>(options.scale), causal_, has_bias_, bias_.strides,
                  scores_stride_, sums_stride_}),
        normalize_({format, Tiling::of_vectors(result_.columns, format.lanes(), format.lanes()),
                    result_.columns, sums_stride_, result_.strides.row}) {}

  void run(const void* const* operands, void* result, const Epilogue& /*unused*/,
           const Worker& worker) const override {
    const int64_t blocks = ceil_div(q_.rows, kQueryBlock);
    const Range mine = share(heads_ * blocks, worker);
    Head head{.index = -1};
    for (int64_t task = mine.begin; task < mine.end; ++task) {
      if (task / blocks != head.index) head = prepare(operands, result, task / blocks, worker.own);
      // Causal blocks grow dearer, so taking them from both ends in turn evens out the shares.
      const int64_t turn = task % blocks, block = turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2;
      attend(head, Range{0, q_.rows}.piece(block * kQueryBlock, kQueryBlock));
    }
  }

  size_t shared_bytes() const override { return 0; }
  size_t own_bytes() const override {
    return score_.panel_bytes() + weigh_.panel_bytes() +
           block_bytes(scores_stride_ + sums_stride_ + Softmax::kStateSize);
  }

 private:
  struct Head {
    int64_t index;
    const std::byte *q, *keys, *values, *bias;
    std::byte *result, *scores;
  };

  int64_t block_bytes(int64_t stride) const {
    return format_.bytes(std::min(q_.rows.value, kQueryBlock) * stride);
  }

  Head prepare(const void* const* operands, void* result, int64_t index, std::byte* scratch) const {
    const auto start = [&](const void* operand, const Matrices& matrices) {
      return static_cast<const std::byte*>(operand) + format_.bytes(matrices.offset(index, 0, 0));
    };
    std::byte* const value_panels = scratch + score_.panel_bytes();
    return {index,
            start(operands[0], q_),
            score_.prepare(operands[1], index, scratch),
            weigh_.prepare(operands[2], index, value_panels),
            has_bias_ ? start(operands[3], bias_) : nullptr,
            static_cast<std::byte*>(result) + format_.bytes(result_.offset(index, 0, 0)),
            value_panels + weigh_.panel_bytes()};
  }

  void attend(const Head& head, Range queries) const {
    std::byte* const sums = head.scores + block_bytes(scores_stride_);
    std::byte* const state = sums + block_bytes(sums_stride_);
    const std::byte* const q = head.q + format_.bytes(q_.offset(0, queries.begin, 0));
    const Range visible{0, causal_ ? std::min(keys_.value, queries.end) : keys_.value};
    for (int64_t key = 0; key < visible.end; key += kKeyBlock) {
      const int64_t keys = visible.piece(key, kKeyBlock).size();
      const std::byte* const bias =
          has_bias_ ? head.bias + format_.bytes(bias_.offset(0, queries.begin, key)) : nullptr;
      score_.multiply({q, score_.at(head.keys, 0, key), head.scores, scores_stride_, queries.size(),
                       score_.tiled(key, keys), q_.columns});
      softmax_({head.scores, bias, state, sums, queries.size(), keys, queries.begin + 1 - key,
                key == 0});
      weigh_.multiply({head.scores, weigh_.at(head.values, key, 0), sums, sums_stride_,
                       queries.size(), weigh_.tiled(0, result_.columns), keys, key > 0});
    }
    normalize_({state, sums, head.result + format_.bytes(result_.offset(0, queries.begin, 0)),
                queries.size()});
  }

  Format format_;
  bool causal_, has_bias_;
  Matrices q_, bias_, result_;
  int64_t heads_;
  Number keys_;
  int64_t scores_stride_;
  Number sums_stride_;
  HeadProduct score_, weigh_;
  Kernel<Softmax> softmax_;
  Kernel<Normalize> normalize_;
};

}  // namespace

std::unique_ptr<Product> make_attention(Isa isa, graph::DType dtype,
                                        const std::vector<Layout>& operands, const Layout& result,
                                        graph::AttentionOptions options) {
  return std::make_unique<Attention>(Format{isa, dtype}, operands, result, options);
}

}  // namespace dy2st::kernels::cpu
