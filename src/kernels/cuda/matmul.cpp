// cuBLASLt's matrices are column-major, so it is asked for the transpose: b^T times a^T.
#include <algorithm>

#include "kernels/cuda/libraries.h"

namespace dy2st::kernels::cuda {
namespace {

using graph::DType;

// As matmul_numbers lists them.
struct Numbers {
  struct Operand {
    int64_t is_transposed, leading_stride, batch_stride;
  };

  int64_t dtype, result_dtype, has_bias, batch, m, n, k;
  Operand a, b;
};

struct Descriptors {
  Owned product, first, second, result;
  MatMulChoice choice{};
};

int type_of(DType dtype) {
  switch (dtype) {
    case DType::Float64: return kRealFloat64;
    case DType::Float16: return kRealFloat16;
    case DType::BFloat16: return kRealBFloat16;
    default: return kRealFloat32;
  }
}

template <typename T>
void set(const Function<Handle, int, const void*, size_t>& setter, const Owned& object,
         int attribute, T value) {
  setter(object.get(), attribute, &value, sizeof value);
}

// For one that has these rows and columns as the graph has it.
Owned describe(DType dtype, int64_t batch, int64_t rows, int64_t columns, Numbers::Operand layout) {
  if (layout.is_transposed != 0) std::swap(rows, columns);
  Owned matrix = make(create_matrix_function(), destroy_matrix_function(), type_of(dtype), columns,
                      rows, layout.leading_stride);
  if (batch > 1) {
    set<int32_t>(set_matrix_function(), matrix, kBatchCount, static_cast<int32_t>(batch));
    set<int64_t>(set_matrix_function(), matrix, kBatchStride, layout.batch_stride);
  }
  return matrix;
}

}  // namespace

graph::Shape matmul_numbers(const fusion::ProductCall& call, DType result) {
  const fusion::Tensor &a = call.operands[kFirst], &b = call.operands[kSecond];
  graph::Shape numbers = {static_cast<int>(call.dtype),
                          static_cast<int>(result),
                          call.operands.size() > kBias ? 1 : 0,
                          a.shape[0],
                          a.shape[1],
                          b.shape[2],
                          a.shape[2]};
  for (const fusion::Tensor* operand : {&a, &b}) {
    const graph::Shape& strides = operand->strides;
    const bool is_transposed =
        !identical(strides[2], 1) || !surely(strides[1] >= operand->shape[2]);
    numbers.insert(numbers.end(),
                   {is_transposed ? 1 : 0, strides[is_transposed ? 2 : 1], strides[0]});
  }
  return numbers;
}

Method choose_matmul_method(const Request& request) {
  Numbers numbers{};
  std::ranges::copy(std::as_bytes(request.numbers), reinterpret_cast<std::byte*>(&numbers));
  const auto [operand_code, result_code, has_bias, batch, m, n, k, a, b] = numbers;
  const auto dtype = static_cast<DType>(operand_code), result = static_cast<DType>(result_code);
  if (batch * m * n == 0 || k == 0)
    return zeroing(batch * m * n * static_cast<int64_t>(item_size(result)));
  if (batch > INT32_MAX) throw Failure("a batch is too large for cuBLASLt");

  const bool is_double = dtype == DType::Float64;
  const int precision = is_double                                        ? kComputeFloat64
                        : dtype == DType::Float32 && request.allows_tf32 ? kComputeTf32
                                                                         : kComputeFloat32;
  const auto made = std::make_shared<Descriptors>(Descriptors{
      make(create_matmul_function(), destroy_matmul_function(), precision, type_of(widened(dtype))),
      describe(dtype, batch, k, n, b), describe(dtype, batch, m, k, a),
      describe(result, batch, m, n, {0, n, m * n})});
  set(set_matmul_function(), made->product, kTransposeA, static_cast<int32_t>(b.is_transposed));
  set(set_matmul_function(), made->product, kTransposeB, static_cast<int32_t>(a.is_transposed));
  if (has_bias != 0) {
    set<uint32_t>(set_matmul_function(), made->product, kEpilogue, kAddsBias);
    // The choice goes by this pointer's alignment, and does not read from it.
    set<Pointer>(set_matmul_function(), made->product, kBiasPointer,
                 Queue::kAlignment + request.alignments[kBias]);
  }

  const Owned wishes = make(create_preference_function(), destroy_preference_function());
  set<uint64_t>(set_preference_function(), wishes, kMostWorkspace, request.workspace_bytes);
  set<uint32_t>(set_preference_function(), wishes, kReductionSchemes, kReducesInComputeType);
  int attribute = kFirstAlignment;
  for (const LibraryWord matrix : {kSecond, kFirst, kResult, kResult}) {
    set(set_preference_function(), wishes, attribute++, request.alignments[matrix]);
  }
  const Handle blas = request.gpu.blas();
  int found = 0;
  choose_matmul(blas, made->product.get(), made->first.get(), made->second.get(),
                made->result.get(), made->result.get(), wishes.get(), 1, &made->choice, &found);
  if (found == 0) throw Failure("cuBLASLt has no method for a product");

  return [=, has_bias = has_bias != 0, room = request.workspace_bytes](
             std::span<const int64_t> words, Handle stream) {
    static constexpr float kFloats[] = {0, 1};
    static constexpr double kDoubles[] = {0, 1};
    const auto factor = [&](int i) {
      return is_double ? static_cast<const void*>(&kDoubles[i]) : &kFloats[i];
    };
    if (has_bias) set(set_matmul_function(), made->product, kBiasPointer, words[kBias]);
    run_matmul(blas, made->product.get(), factor(1), words[kSecond], made->first.get(),
               words[kFirst], made->second.get(), factor(0), words[kResult], made->result.get(),
               words[kResult], made->result.get(), made->choice.algorithm, workspace_of(words),
               room, stream);
  };
}

}  // namespace dy2st::kernels::cuda
