// cuBLASLt's product of column-major matrices.
#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

#include <algorithm>
#include <cstring>
#include <map>

#include "emulator/emulator.h"
#include "graph/elements.h"

using namespace dy2st::emulator;
using dy2st::graph::DType;

namespace {

// Any of the descriptors.
struct Object {
  int64_t operator[](int attribute) const {
    return attributes.contains(attribute) ? attributes.at(attribute) : 0;
  }

  int type = 0;
  int64_t rows = 0, columns = 0, leading = 0;
  std::map<int, int64_t> attributes;
};

template <typename Handle>
Object& object(Handle handle) {
  return *reinterpret_cast<Object*>(handle);
}

template <typename Handle>
cublasStatus_t create(Handle* handle, Object made) {
  *handle = reinterpret_cast<Handle>(new Object(std::move(made)));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set(Object& target, int attribute, const void* value, size_t bytes, bool is_wide) {
  demand(bytes == (is_wide ? 8 : 4), "an attribute has its own size");
  std::memcpy(&(target.attributes[attribute] = 0), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

DType dtype_of(const Object& matrix) {
  if (matrix.type == CUDA_R_16F || matrix.type == CUDA_R_16BF)
    return matrix.type == CUDA_R_16F ? DType::Float16 : DType::BFloat16;
  return matrix.type == CUDA_R_32F ? DType::Float32 : DType::Float64;
}

std::byte* element(const void* data, const Object& matrix, int64_t batch, int64_t row,
                   int64_t column) {
  const int64_t index =
      batch * matrix[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET] + column * matrix.leading + row;
  return static_cast<std::byte*>(const_cast<void*>(data)) + index * item_size(dtype_of(matrix));
}

// An algorithm holds the alignments for which it was chosen.
constexpr int kAlignments[] = {
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, {}); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product,
                                        cublasComputeType_t precision, cudaDataType_t scale) {
  demand((precision == CUBLAS_COMPUTE_64F) == (scale == CUDA_R_64F),
         "the factors have the computation's type");
  return create(product, {precision});
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matrix, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  demand(rows > 0 && columns > 0 && leading >= static_cast<int64_t>(rows),
         "columns do not overlap");
  return create(matrix, {type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* wishes) {
  return create(wishes, {});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) {
  return delete &object(product), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matrix) {
  return delete &object(matrix), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t wishes) {
  return delete &object(wishes), CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return set(object(product), attribute, value, bytes,
             attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matrix,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  return set(object(matrix), attribute, value, bytes,
             attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wishes,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return set(object(wishes), attribute, value, bytes,
             attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t wishes, int,
                                              cublasLtMatmulHeuristicResult_t choices[],
                                              int* count) {
  choices[0] = {};
  std::ranges::transform(kAlignments, choices[0].algo.data,
                         [&](int attribute) { return object(wishes)[attribute]; });
  *count = state().refuses_products != 0 ? 0 : 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t product, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t of_a, const void* b,
                              cublasLtMatrixLayout_t of_b, const void* beta, const void* c,
                              cublasLtMatrixLayout_t, void* d, cublasLtMatrixLayout_t of_d,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const Object how = object(product), left = object(of_a), right = object(of_b),
               result = object(of_d);
  const DType scale = how.type == CUBLAS_COMPUTE_64F ? DType::Float64 : DType::Float32;
  demand(load_element(scale, static_cast<const std::byte*>(alpha)).as_float() == 1 &&
             load_element(scale, static_cast<const std::byte*>(beta)).as_float() == 0,
         "the factors are 1 and 0");
  demand(left.type == right.type && widened(dtype_of(left)) == scale &&
             (result.type == left.type || dtype_of(result) == scale),
         "the types go together");
  const void* const pointers[] = {a, b, c, d};
  for (int i = 0; i < 4; ++i)
    demand(reinterpret_cast<uintptr_t>(pointers[i]) % algorithm->data[i] == 0,
           "a matrix is aligned");
  demand(reinterpret_cast<uintptr_t>(workspace) % 256 == 0, "the workspace is aligned");
  const bool turns_a = how[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T,
             turns_b = how[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_T;
  const int64_t depth = turns_a ? left.rows : left.columns;
  demand((turns_a ? left.columns : left.rows) == result.rows &&
             (turns_b ? right.rows : right.columns) == result.columns &&
             (turns_b ? right.columns : right.rows) == depth,
         "the shapes agree");
  const bool has_bias = how[CUBLASLT_MATMUL_DESC_EPILOGUE] == CUBLASLT_EPILOGUE_BIAS;

  enqueue(stream, [=] {
    ++state().products;
    state().biased_products += has_bias ? 1 : 0;
    state().half_products += is_narrow(dtype_of(left)) ? 1 : 0;
    state().tf32_products += how.type == CUBLAS_COMPUTE_32F_FAST_TF32 ? 1 : 0;
    for (const size_t at : {size_t{0}, workspace_bytes - 1}) static_cast<char*>(workspace)[at] = 1;
    const auto read = [](const void* data, const Object& matrix, int64_t batch, int64_t row,
                         int64_t column, bool is_turned) {
      if (is_turned) std::swap(row, column);
      return load_element(dtype_of(matrix), element(data, matrix, batch, row, column)).as_float();
    };
    const auto* const bias = reinterpret_cast<const void*>(how[CUBLASLT_MATMUL_DESC_BIAS_POINTER]);
    for (int64_t batch = 0;
         batch < std::max<int64_t>(result[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT], 1); ++batch) {
      for (int64_t i = 0; i < result.rows * result.columns; ++i) {
        const int64_t row = i % result.rows, column = i / result.rows;
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k)
          sum += read(a, left, batch, row, k, turns_a) * read(b, right, batch, k, column, turns_b);
        if (has_bias) sum += read(bias, result, 0, row, 0, false);
        store_element(dy2st::graph::Scalar::of_float(dtype_of(result), sum),
                      element(d, result, batch, row, column));
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
