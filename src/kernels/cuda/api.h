// The parts of NVIDIA's libraries that we call. They are found at run time, so a build needs no
// CUDA. tests/emulator/declarations.cpp holds these declarations to NVIDIA's own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace dy2st::kernels::cuda {

// A missing library, or an error that one has reported.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using Handle = void*;     // A context, a stream, a graph, a descriptor and so on.
using Pointer = int64_t;  // Into the device's memory.

constexpr int kLeastDriver = 12000, kLeastDriverForSwitch = 12080;
constexpr int kMajorCapability = 75, kMinorCapability = 76;
constexpr int kNonBlocking = 1, kRelaxedCapture = 2;
constexpr int kConditionalNode = 13, kWhile = 1, kSwitch = 2, kAssignsDefault = 1;

struct ConditionalNode {
  int node_type = kConditionalNode;
  int reserved[3] = {};
  uint64_t condition;
  int type;
  unsigned body_count;
  Handle* bodies = nullptr;
  Handle context;
  int64_t padding[26] = {};
};

constexpr int kRealFloat32 = 0, kRealFloat64 = 1, kRealFloat16 = 2, kRealBFloat16 = 14;
constexpr int kComputeFloat32 = 68, kComputeFloat64 = 70, kComputeTf32 = 77;
constexpr int kTransposeA = 3, kTransposeB = 4, kEpilogue = 7, kBiasPointer = 8, kAddsBias = 4;
constexpr int kBatchCount = 5, kBatchStride = 6;
constexpr int kMostWorkspace = 1, kReductionSchemes = 3, kFirstAlignment = 5;
constexpr int kReducesInComputeType = 2;

struct MatMulChoice {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

constexpr int kDnnFloat32 = 0, kChannelsFirst = 0, kCorrelation = 1, kAnyMath = 0, kFmaMath = 3;

struct ConvChoice {
  int algorithm, status;
  float milliseconds;
  size_t workspace_bytes;
  int determinism, math, reserved[3];
};

// Calling it throws Failure unless the function gives 0.
template <typename... Parameters>
struct Function {
  void operator()(Parameters... arguments) const {
    if (const int status = attempt(arguments...); status != 0) fail(name, status);
  }

  const char* name = nullptr;
  int (*attempt)(Parameters...) = nullptr;
  void (*fail)(const char* name, int status) = nullptr;
};

// Each library is loaded when one of its functions is first asked for. That throws Failure if it is
// missing or too old.
#define DY_FUNCTION(library, name, symbol, ...) const Function<__VA_ARGS__>& name##_function();
#include "kernels/cuda/api.def"
#undef DY_FUNCTION

#define DY_FUNCTION(library, name, symbol, ...) \
  template <typename... Arguments>              \
  void name(const Arguments&... arguments) {    \
    name##_function()(arguments...);            \
  }
#include "kernels/cuda/api.def"
#undef DY_FUNCTION

// For tests: from now on, functions that have not been called yet are looked for in this file.
void substitute_libraries(const std::string& path);

}  // namespace dy2st::kernels::cuda
