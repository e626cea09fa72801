// Attention's backward pass. It computes the weights again, for a block of queries against all the
// keys that they see, so it needs nothing from the forward pass. Workers share the heads.
#include <bit>
#include <cstring>
#include <utility>

#include "kernels/cpu/products/head_product.h"
#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/shares.h"
#include "kernels/cpu/products/softmax.h"

namespace dy2st::kernels::cpu {
namespace {

// Few values for open keys, since kernels have it built in.
int64_t scores_stride(Format format, Number keys) {
  const uint64_t count = keys.value;
  const uint64_t most = keys.is_open ? std::bit_ceil(std::max<uint64_t>(count, 256)) : count;
  return in_whole_lines(static_cast<int64_t>(most)) + format.lanes();
}

class AttentionGrads final : public Product {
 public:
  AttentionGrads(Format format, const std::vector<Layout>& operands, int64_t row_length,
                 graph::AttentionOptions options)
      : format_(format),
        causal_(options.causal),
        has_bias_(operands.size() == 5),
        q_(operands[0]),
        k_(operands[1]),
        v_(operands[2]),
        g_(operands[3]),
        bias_(has_bias_ ? Matrices(operands[4]) : Matrices()),
        row_length_(row_length),
        width_((row_length - v_.rows * v_.columns) / (q_.rows + k_.rows)),
        stride_(scores_stride(format, k_.rows)),
        score_(scoring(format, q_, k_.transposed())),
        of_weights_(scoring(format, g_, v_.transposed())),
        of_q_(weighting(format, q_.rows, {stride_, 1}, k_)),
        of_k_(weighting(format, k_.rows, {1, stride_}, q_)),
        of_v_(weighting(format, k_.rows, {1, stride_}, g_)),
        softmax_({format, std::bit_cast<int64_t>(options.scale), causal_, has_bias_, bias_.strides,
                  stride_, 0}),
        backward_({format, std::bit_cast<int64_t>(options.scale), stride_}) {
    const int64_t block = std::min(q_.rows.value, kQueryBlock);
    const int64_t sizes[kParts] = {score_.panel_bytes(),
                                   of_weights_.panel_bytes(),
                                   of_q_.panel_bytes(),
                                   of_k_.panel_bytes(),
                                   of_v_.panel_bytes(),
                                   format.bytes(block * stride_),
                                   format.bytes(block * stride_),
                                   format.bytes(block * Softmax::kStateSize),
                                   format.bytes(block * pitch(q_)),
                                   format.bytes(k_.rows * pitch(k_)),
                                   format.bytes(k_.rows * pitch(v_))};
    for (int i = 0; i < kParts; ++i) offsets_[i + 1] = offsets_[i] + round_up(sizes[i], kCacheLine);
  }

  void run(const void* const* operands, void* result, const Epilogue& /*unused*/,
           const Worker& worker) const override {
    const Range mine = share(product_of(q_.batch.shape), worker);
    for (int64_t head = mine.begin; head < mine.end; ++head) {
      run_head(operands, head, static_cast<std::byte*>(result) + format_.bytes(head * row_length_),
               worker.own);
    }
  }

  size_t shared_bytes() const override { return 0; }
  size_t own_bytes() const override { return offsets_[kParts]; }

 private:
  // Of the scratch: the panels of each product, then blocks, then the sums for k and v.
  // clang-format off
  enum Part {
    kKeysAcross, kValuesAcross, kKeys, kQueries, kGradient,
    kWeights, kOfScores, kState, kOfQ, kOfK, kOfV, kParts,
  };
  // clang-format on

  static int64_t pitch(const Matrices& like) { return in_whole_lines(like.columns); }

  void run_head(const void* const* operands, int64_t head, std::byte* result,
                std::byte* scratch) const {
    const auto part = [&](Part which) { return scratch + offsets_[which]; };
    const std::byte* const keys_across = score_.prepare(operands[1], head, part(kKeysAcross));
    const std::byte* const v_across = of_weights_.prepare(operands[2], head, part(kValuesAcross));
    const std::byte* const k = of_q_.prepare(operands[1], head, part(kKeys));
    const std::byte* const q = of_k_.prepare(operands[0], head, part(kQueries));
    const std::byte* const g = of_v_.prepare(operands[3], head, part(kGradient));
    std::memset(part(kOfK), 0, offsets_[kParts] - offsets_[kOfK]);
    for (int64_t first = 0; first < q_.rows; first += kQueryBlock) {
      const auto rows = [&](int operand, const Matrices& matrices) {
        return static_cast<const std::byte*>(operands[operand]) +
               format_.bytes(matrices.offset(head, first, 0));
      };
      const int64_t queries = Range{0, q_.rows}.piece(first, kQueryBlock).size();
      const int64_t keys = causal_ ? std::min(k_.rows.value, first + kQueryBlock) : k_.rows.value;
      score_.multiply({rows(0, q_), keys_across, part(kWeights), stride_, queries,
                       score_.tiled(0, keys), q_.columns});
      of_weights_.multiply({rows(3, g_), v_across, part(kOfScores), stride_, queries,
                            of_weights_.tiled(0, keys), g_.columns});
      softmax_({part(kWeights), has_bias_ ? rows(4, bias_) : nullptr, part(kState), nullptr,
                queries, keys, first + 1, true});
      backward_({part(kWeights), part(kOfScores), part(kState), queries, keys});
      of_q_.multiply(
          {part(kOfScores), k, part(kOfQ), pitch(q_), queries, of_q_.tiled(0, q_.columns), keys});
      of_k_.multiply({part(kOfScores), of_k_.at(q, first, 0), part(kOfK), pitch(k_), keys,
                      of_k_.tiled(0, k_.columns), queries, true});
      of_v_.multiply({part(kWeights), of_v_.at(g, first, 0), part(kOfV), pitch(v_), keys,
                      of_v_.tiled(0, v_.columns), queries, true});
      result = append(part(kOfQ), pitch(q_), queries, width_, result);
    }
    result = append(part(kOfK), pitch(k_), k_.rows, width_, result);
    append(part(kOfV), pitch(v_), k_.rows, v_.columns, result);
  }

  // Returns the end of what it wrote.
  std::byte* append(const std::byte* from, int64_t stride, int64_t rows, int64_t columns,
                    std::byte* to) const {
    if (stride == columns) columns *= std::exchange(rows, 1);
    for (int64_t row = 0; row < rows; ++row, to += format_.bytes(columns)) {
      std::memcpy(to, from + format_.bytes(row * stride), format_.bytes(columns));
    }
    return to;
  }

  Format format_;
  bool causal_, has_bias_;
  Matrices q_, k_, v_, g_, bias_;
  int64_t row_length_;
  int64_t width_;  // Of q in the result. If that is 0, the operand is a column of zeros.
  int64_t stride_;
  HeadProduct score_, of_weights_, of_q_, of_k_, of_v_;
  Kernel<Softmax> softmax_;
  Kernel<SoftmaxBackward> backward_;
  int64_t offsets_[kParts + 1] = {};
};

}  // namespace

std::unique_ptr<Product> make_attention_grads(Isa isa, graph::DType dtype,
                                              const std::vector<Layout>& operands,
                                              int64_t row_length, graph::AttentionOptions options) {
  return std::make_unique<AttentionGrads>(Format{isa, dtype}, operands, row_length, options);
}

}  // namespace dy2st::kernels::cpu
