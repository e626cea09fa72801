#include "kernels/cuda/libraries.h"

#include <algorithm>
#include <bit>
#include <map>

namespace dy2st::kernels::cuda {
namespace {

constexpr size_t kMostMethods = 4096;  // Each new size of a symbolic product has one.
constexpr int64_t kMostAlignment = 16;

}  // namespace

graph::Shape numbers_of(const fusion::Program& program, const fusion::ProductCall& call) {
  graph::Shape numbers = call.op == graph::Op::MatMul
                             ? matmul_numbers(call, program.buffers[call.result.buffer].dtype)
                             : conv_numbers(call);
  numbers.insert(numbers.begin(), {static_cast<int>(call.op), call.operands[kWorkspace].shape[0]});
  return numbers;
}

std::shared_ptr<const Method> method_for(Gpu& gpu, std::span<const int64_t> words, Tf32 tf32) {
  const auto op = static_cast<graph::Op>(words[kNumbers]);
  Request request{.gpu = gpu,
                  .op = op,
                  .numbers = words.subspan(kNumbers + 2),
                  .workspace_bytes = static_cast<size_t>(words[kNumbers + 1] - Queue::kAlignment),
                  .allows_tf32 = op == graph::Op::MatMul ? tf32.in_matmul : tf32.in_convolution};
  std::vector key(words.begin(), words.end());
  for (size_t i = 0; i < kNumbers; ++i) {
    key[i] = request.alignments[i] = 1U << std::countr_zero<uint64_t>(words[i] | kMostAlignment);
  }
  key.push_back(request.allows_tf32 ? 1 : 0);

  auto& methods = gpu.methods;
  if (const auto found = methods.find(key); found != methods.end()) return found->second;
  if (methods.size() >= kMostMethods) methods.clear();
  return methods[key] = std::make_shared<Method>(
             op == graph::Op::MatMul ? choose_matmul_method(request) : choose_conv_method(request));
}

Method zeroing(int64_t bytes) {
  return [bytes](std::span<const int64_t> words, Handle stream) {
    if (bytes > 0) fill_bytes(words[kResult], 0, bytes, stream);
  };
}

Pointer workspace_of(std::span<const int64_t> words) {
  return (words[kWorkspace] + Queue::kAlignment - 1) & -Queue::kAlignment;
}

}  // namespace dy2st::kernels::cuda
