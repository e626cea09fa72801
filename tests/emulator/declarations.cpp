// Holds our declarations of NVIDIA's functions and constants to their own headers.
#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <nvrtc.h>

#include <cstddef>

#include "kernels/cuda/api.h"

namespace dy2st::kernels::cuda {
namespace {

template <typename... Ours, typename Status, typename... Theirs>
constexpr bool agrees(Function<Ours...>, Status (*)(Theirs...)) {
  return sizeof(Status) == sizeof(int) && ((sizeof(Ours) == sizeof(Theirs)) && ...);
}

#define DY_FUNCTION(library, name, symbol, ...) \
  static_assert(agrees(Function<__VA_ARGS__>(), symbol));
#include "kernels/cuda/api.def"
#undef DY_FUNCTION

static_assert(kMajorCapability == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kMinorCapability == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(kReductionSchemes == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
static_assert(kReducesInComputeType == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
static_assert(kAnyMath == CUDNN_DEFAULT_MATH);

// The emulator reads the other constants and fields by NVIDIA's names.
static_assert(sizeof(ConditionalNode) == sizeof(CUgraphNodeParams));
static_assert(sizeof(MatMulChoice) == sizeof(cublasLtMatmulHeuristicResult_t));
static_assert(sizeof(ConvChoice) == sizeof(cudnnConvolutionFwdAlgoPerf_t));
static_assert(offsetof(ConvChoice, status) == offsetof(cudnnConvolutionFwdAlgoPerf_t, status));

}  // namespace
}  // namespace dy2st::kernels::cuda
