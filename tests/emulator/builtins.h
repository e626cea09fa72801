// What CUDA C++ has built in, so that g++ can compile a kernel. It includes nothing, to be quick.
#pragma once

struct Index {
  unsigned x;
};

extern "C" {
extern Index threadIdx, blockIdx, blockDim, gridDim;
void emulator_barrier();
unsigned long long emulator_shuffle(unsigned long long value, unsigned from_lane);
void emulator_fail_assertion();
void cudaGraphSetConditional(unsigned long long condition, unsigned value);
}

#ifdef DY2ST_IN_KERNEL
#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads)
#define __shared__ static  // Blocks run one after another.
#define __builtin_assume(condition)
#define __syncthreads emulator_barrier
#define assert(condition) ((condition) ? void() : emulator_fail_assertion())

#define __float_as_int(x) __builtin_bit_cast(int, x)
#define __int_as_float(x) __builtin_bit_cast(float, x)
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
#define __mul64hi(a, b) ((long long)((__int128)(a) * (b) >> 64))
#define from_half(h) float(__builtin_bit_cast(_Float16, h))
#define to_half(x) __builtin_bit_cast(unsigned short, _Float16(x))

// Out of range these give what the reference evaluator does, and not what a GPU does.
#define __float2int_rz(x) int(x)
#define __double2int_rz(x) int(x)
#define __float2ll_rz(x) (long long)(x)
#define __double2ll_rz(x) (long long)(x)

extern "C" {
float fmaf(float, float, float), sqrtf(float), rintf(float), floorf(float), ceilf(float),
    truncf(float);
double fma(double, double, double), sqrt(double), rint(double), floor(double), ceil(double),
    trunc(double);
}

template <class T>
T shuffled(T x, unsigned from_lane) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &x, sizeof x);
  bits = emulator_shuffle(bits, from_lane % 32);
  __builtin_memcpy(&x, &bits, sizeof x);
  return x;
}
#define __shfl_xor_sync(mask, x, distance) shuffled(x, threadIdx.x ^ (distance))
#define __shfl_sync(mask, x, lane, width) shuffled(x, threadIdx.x / (width) * (width) + (lane))
#define __shfl_up_sync(mask, x, distance, width) \
  shuffled(x, threadIdx.x - (threadIdx.x % (width) < (distance) ? 0 : (distance)))

// No thread is interrupted but at a barrier or a shuffle.
template <class T>
void atomicAdd(T* place, T x) {
  *place += x;
}
template <class T>
T atomicCAS(T* place, T expected, T x) {
  const T old = *place;
  if (old == expected) *place = x;
  return old;
}

template <class Parameter>
unsigned long call_kernel(void (*kernel)(Parameter), const void* parameter) {
  if (parameter != nullptr) kernel(*static_cast<const Parameter*>(parameter));
  return sizeof(Parameter);
}
#endif
