// cuDNN's convolution of dense float32 tensors, and its two gradients.
#pragma GCC visibility push(default)
#include <cudnn.h>
#pragma GCC visibility pop

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "emulator/emulator.h"

using namespace dy2st::emulator;
using Ints = std::vector<int>;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};
struct cudnnTensorStruct {
  Ints shape;
};
struct cudnnFilterStruct {
  Ints shape;
};
struct cudnnConvolutionStruct {
  Ints padding, stride, dilation;
  int groups = 1;
  bool is_exact = false;
};

namespace {

constexpr cudnnStatus_t kDone = CUDNN_STATUS_SUCCESS;
constexpr size_t kWorkspaceBytes = 4096;

int count_of(const Ints& shape, int first = 0) {
  return std::reduce(shape.begin() + first, shape.end(), 1, std::multiplies());
}

enum Role : uint8_t { kInput, kWeight, kResult };

// Sums the products of two of the three into the other.
cudnnStatus_t convolve(cudnnHandle_t handle, Role wanted, const cudnnConvolutionStruct& conv,
                       const Ints& x, const Ints& w, const Ints& y,
                       const std::vector<const void*>& data, int algorithm, void* workspace,
                       size_t workspace_bytes) {
  demand(algorithm == 1 && workspace_bytes >= kWorkspaceBytes, "the algorithm has its workspace");
  demand(x[0] == y[0] && x[1] == w[1] * conv.groups && y[1] == w[0] &&
             conv.stride.size() + 2 == x.size(),
         "the shapes agree");
  for (size_t a = 0; a < conv.stride.size(); ++a) {
    demand(y[a + 2] == (x[a + 2] + 2 * conv.padding[a] - conv.dilation[a] * (w[a + 2] - 1) - 1) /
                               conv.stride[a] +
                           1,
           "the result has its size");
  }
  enqueue(handle->stream, [=] {
    ++state().products;
    state().tf32_products += conv.is_exact ? 0 : 1;
    static_cast<char*>(workspace)[kWorkspaceBytes - 1] = 1;
    std::vector<double> sums(count_of(wanted == kInput ? x : wanted == kWeight ? w : y));
    const int places = count_of(y, 2), taps = count_of(w, 2);
    for (int out = 0; out < count_of(y); ++out) {
      const int filter = out / places % y[1],
                first_channel = out / places / y[1] * x[1] + filter / (y[1] / conv.groups) * w[1];
      for (int term = 0; term < w[1] * taps; ++term) {
        int at = first_channel + term / taps;
        for (int a = 0; a < std::ssize(conv.stride) && at >= 0; ++a) {
          const int position = out / count_of(y, a + 3) % y[a + 2] * conv.stride[a] +
                               term / count_of(w, a + 3) % w[a + 2] * conv.dilation[a] -
                               conv.padding[a];
          at = position >= 0 && position < x[a + 2] ? at * x[a + 2] + position : -1;
        }
        const int indices[] = {at, filter * w[1] * taps + term, out};
        const auto factor = [&](int role) -> double {
          return static_cast<const float*>(data[role % 3])[indices[role % 3]];
        };
        if (at >= 0) sums[indices[wanted]] += factor(wanted + 1) * factor(wanted + 2);
      }
    }
    std::ranges::copy(sums, static_cast<float*>(const_cast<void*>(data[wanted])));
  });
  return kDone;
}

// The first needs more memory than any workspace has.
template <typename Choice>
cudnnStatus_t choose(int* count, Choice* choices) {
  for (*count = 0; *count < 2; ++*count)
    choices[*count] = {static_cast<decltype(Choice::algo)>(*count), kDone};
  return kDone;
}

cudnnStatus_t measure(int algorithm, size_t* bytes) {
  return *bytes = algorithm == 0 ? SIZE_MAX : kWorkspaceBytes, kDone;
}

}  // namespace

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return *handle = new cudnnContext(), kDone; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return handle->stream = stream, kDone;
}
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* made) {
  return *made = new cudnnTensorStruct(), kDone;
}
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* made) {
  return *made = new cudnnFilterStruct(), kDone;
}
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* made) {
  return *made = new cudnnConvolutionStruct(), kDone;
}
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  return delete tensor, kDone;
}
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filter) {
  return delete filter, kDone;
}
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t conv) {
  return delete conv, kDone;
}
cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t conv, int groups) {
  return conv->groups = groups, kDone;
}
cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t conv, cudnnMathType_t math) {
  return conv->is_exact = math == CUDNN_FMA_MATH, kDone;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                         int rank, const int shape[], const int strides[]) {
  tensor->shape.assign(shape, shape + rank);
  demand(type == CUDNN_DATA_FLOAT && rank >= 4,
         "a tensor is of floats, with two spatial axes at least");
  for (int axis = 0; axis < rank; ++axis)
    demand(shape[axis] > 0 && strides[axis] == count_of(tensor->shape, axis + 1),
           "a tensor is dense");
  return kDone;
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int shape[]) {
  demand(type == CUDNN_DATA_FLOAT && format == CUDNN_TENSOR_NCHW,
         "a filter is of floats, with its channels first");
  return filter->shape.assign(shape, shape + rank), kDone;
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t conv, int rank,
                                              const int padding[], const int stride[],
                                              const int dilation[], cudnnConvolutionMode_t mode,
                                              cudnnDataType_t type) {
  demand(mode == CUDNN_CROSS_CORRELATION && type == CUDNN_DATA_FLOAT, "the filter is not flipped");
  *conv = {{padding, padding + rank}, {stride, stride + rank}, {dilation, dilation + rank}};
  return kDone;
}

// The descriptors' order, and where the data of the input, the weight and the result are.
#define CONVOLUTION(Name, Short, role, First, Second, Made, x, w, y)                               \
  cudnnStatus_t cudnnGetConvolution##Name##Algorithm_v7(                                           \
      cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t, Made, int, int* count,           \
      cudnnConvolution##Short##AlgoPerf_t* choices) {                                              \
    return choose(count, choices);                                                                 \
  }                                                                                                \
  cudnnStatus_t cudnnGetConvolution##Name##WorkspaceSize(                                          \
      cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t, Made,                            \
      cudnnConvolution##Short##Algo_t algorithm, size_t* bytes) {                                  \
    return measure(algorithm, bytes);                                                              \
  }                                                                                                \
  cudnnStatus_t cudnnConvolution##Name(cudnnHandle_t handle, const void*, First of_first,          \
                                       const void* first, Second of_second, const void* second,    \
                                       cudnnConvolutionDescriptor_t conv,                          \
                                       cudnnConvolution##Short##Algo_t algorithm, void* workspace, \
                                       size_t bytes, const void*, Made of_made, void* made) {      \
    return convolve(handle, role, *conv, of_##x->shape, of_##w->shape, of_##y->shape, {x, w, y},   \
                    algorithm, workspace, bytes);                                                  \
  }
using Images = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
CONVOLUTION(Forward, Fwd, kResult, Images, Filter, Images, first, second, made)
CONVOLUTION(BackwardData, BwdData, kInput, Filter, Images, Images, made, first, second)
CONVOLUTION(BackwardFilter, BwdFilter, kWeight, Images, Images, Filter, first, made, second)
