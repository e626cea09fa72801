// Matrix products by cuBLASLt, and convolutions by cuDNN.
//
// A call's operands are the node's two, a workspace and perhaps a bias. Those of a MatMul have one
// batch axis and a stride of 1, and those of a convolution are dense. A run gives it as words: the
// pointers, and then its numbers.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "kernels/cuda/device.h"
#include "kernels/fusion/program.h"

namespace dy2st::kernels::cuda {

enum LibraryWord : uint8_t { kFirst, kSecond, kWorkspace, kBias, kResult, kNumbers };

graph::Shape numbers_of(const fusion::Program& program, const fusion::ProductCall& call);

struct Tf32 {
  bool in_matmul = false, in_convolution = false;
};

// It serves any words with the same numbers and alignments. The GPU's mutex is held throughout.
std::shared_ptr<const Method> method_for(Gpu& gpu, std::span<const int64_t> words, Tf32 tf32);

// These are for that function.
struct Request {
  Gpu& gpu;
  graph::Op op;
  std::span<const int64_t> numbers;  // As the next two give them.
  std::array<uint32_t, kNumbers> alignments;
  size_t workspace_bytes;
  bool allows_tf32;
};
graph::Shape matmul_numbers(const fusion::ProductCall& call, graph::DType result);
graph::Shape conv_numbers(const fusion::ProductCall& call);
Method choose_matmul_method(const Request& request);
Method choose_conv_method(const Request& request);

Method zeroing(int64_t bytes);  // For an empty sum.
Pointer workspace_of(std::span<const int64_t> words);

}  // namespace dy2st::kernels::cuda
