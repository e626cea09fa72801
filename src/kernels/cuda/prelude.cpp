#include "kernels/cuda/prelude.h"

namespace dy2st::kernels::cuda {

std::string_view prelude() {
  return R"cuda(
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
#define INLINE __device__ __forceinline__

#ifdef __CUDACC_RTC__
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(u64, u32);
INLINE f32 from_half(u16 h) { f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x; }
INLINE u16 to_half(f32 x) { u16 h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h; }
#endif

INLINE i32 bits(f32 x) { return __float_as_int(x); }
INLINE i64 bits(f64 x) { return __double_as_longlong(x); }
INLINE i32 bits(i32 x) { return x; }
INLINE i64 bits(i64 x) { return x; }
INLINE i32 bits(bool x) { return x; }
INLINE f32 as_f32(i32 x) { return __int_as_float(x); }
INLINE f64 as_f64(i64 x) { return __longlong_as_double(x); }
INLINE i32 as_i32(i32 x) { return x; }
INLINE i64 as_i64(i64 x) { return x; }
INLINE bool as_bool(i32 x) { return x & 1; }

// The elements that memory holds otherwise than a register does.
struct f16 {
  u16 half;
  f16() = default;
  INLINE explicit f16(f32 x) : half(to_half(x)) {}
  INLINE operator f32() const { return from_half(half); }
};
struct b8 {
  u8 byte;
  b8() = default;
  INLINE explicit b8(bool x) : byte(x) {}
  INLINE operator bool() const { return byte != 0; }
};

template <class T> INLINE T* at(i64 address) {
  T* const pointer = (T*)address;
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Four adjacent elements take one access, or two of 16 bytes, if they turn out to be aligned.
template <class T> struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Four { T item[4]; };
template <class T> INLINE Four<T> fetch(i64 address) {
  if (address % alignof(Four<T>) == 0) return *at<Four<T>>(address);
  const T* const p = at<T>(address);
  return {{p[0], p[1], p[2], p[3]}};
}
template <class T> INLINE T item(const Four<T>& four, i64 i) { return four.item[i]; }
template <class T, class X> INLINE Four<T> pack(X a, X b, X c, X d) {
  return {{T(a), T(b), T(c), T(d)}};
}
template <class T> INLINE void put(i64 address, const Four<T>& four) {
  if (address % alignof(Four<T>) == 0) {
    *at<Four<T>>(address) = four;
    return;
  }
  for (int i = 0; i < 4; ++i) at<T>(address)[i] = four.item[i];
}

INLINE i64 thread_index() { return threadIdx.x; }
INLINE i64 block_index() { return blockIdx.x; }
INLINE i64 block_count() { return gridDim.x; }
INLINE void barrier() { __syncthreads(); }
INLINE void demand(bool index_is_in_range) { assert(index_is_in_range); }

// Neither operand is negative.
INLINE i32 quotient(i32 a, i32 b) { return u32(a) / u32(b); }
INLINE i64 quotient(i64 a, i64 b) { return u64(a) / u64(b); }

// Every thread of the block calls these four together.
template <class T> INLINE T from_partner(T x, i64 distance) {
  return __shfl_xor_sync(~0u, x, distance);
}
template <class T> INLINE T from_below(T x, i64 distance, i64 group) {
  return __shfl_up_sync(~0u, x, distance, group);
}
template <class T> INLINE T from_last(T x, i64 group) { return __shfl_sync(~0u, x, group - 1, group); }
// Each lane gets the value of one of its group's warps.
template <class T> INLINE T from_warps(T x, i64 warps) {
  __shared__ T values[32];
  const u32 warp = threadIdx.x / 32;
  if (threadIdx.x % 32 == 0) values[warp] = x;
  __syncthreads();
  x = values[(warp & -warps) + (threadIdx.x & (warps - 1))];
  __syncthreads();
  return x;
}

INLINE void add_at(i64 address, f32 x) { atomicAdd(at<f32>(address), x); }
INLINE void add_at(i64 address, f64 x) { atomicAdd(at<f64>(address), x); }
INLINE void add_at(i64 address, i32 x) { atomicAdd(at<u32>(address), u32(x)); }
INLINE void add_at(i64 address, i64 x) { atomicAdd(at<u64>(address), u64(x)); }
INLINE i32 swap_if(i64 address, i32 old, i32 x) { return atomicCAS(at<u32>(address), u32(old), u32(x)); }
INLINE i64 swap_if(i64 address, i64 old, i64 x) { return atomicCAS(at<u64>(address), u64(old), u64(x)); }

// By all the threads of a block.
__device__ __noinline__ void copy_bytes(i64 to, i64 from, i64 bytes) {
  __syncthreads();
  const i64 wide = ((to | from) & 15) == 0 ? bytes / 16 : 0;
  for (i64 i = threadIdx.x; i < wide; i += blockDim.x) at<Four<u32>>(to)[i] = at<Four<u32>>(from)[i];
  for (i64 i = 16 * wide + threadIdx.x; i < bytes; i += blockDim.x) at<u8>(to)[i] = at<u8>(from)[i];
  __syncthreads();
}

// A kernel's words, as they are or as routine.h's recipes for them.
template <int N> struct Words { i64 word[N]; };
template <int N> struct Recipes {
  struct { i32 base, extra; i64 constant; } word[N];
  const i64* table;
  INLINE Words<N> words() const {
    Words<N> all;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      all.word[i] = table[word[i].base] + table[word[i].extra] + word[i].constant;
    }
    return all;
  }
};
)cuda";
}

}  // namespace dy2st::kernels::cuda
