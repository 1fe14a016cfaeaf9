// The part of CUDA that the kernels use, for g++. It includes no standard header, since each kernel is
// compiled on its own and parsing one would take longer than all the rest.
#pragma once
#include "fibers.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Blocks run one at a time, and the scheduler poisons all statics before each.
#define __shared__ static

namespace emulated {

template <class To, class From>
inline To reinterpret_bits(From from) {
  To to = {};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

inline void __syncthreads() { block_barrier(); }

template <class T>
inline T __shfl_sync(unsigned lanes, T x, int source) {
  return reinterpret_bits<T>(
      warp_exchange(Exchange::SHUFFLE, lanes, reinterpret_bits<unsigned long long>(x), source));
}
template <class T>
inline T __shfl_xor_sync(unsigned lanes, T x, int flip) {
  return __shfl_sync(lanes, x, (threadIdx.y * blockDim.x + threadIdx.x) ^ flip);
}
inline unsigned __ballot_sync(unsigned lanes, bool vote) {
  return warp_exchange(Exchange::BALLOT, lanes, vote, 0);
}
inline void __syncwarp(unsigned lanes = ~0u) { __ballot_sync(lanes, false); }

inline float __uint_as_float(unsigned bits) { return reinterpret_bits<float>(bits); }
inline unsigned __float_as_uint(float x) { return reinterpret_bits<unsigned>(x); }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline double __longlong_as_double(long long bits) { return reinterpret_bits<double>(bits); }
inline long long __double2ll_rn(double x) { return __builtin_llrint(x); }

// A fiber yields only at barriers and shuffles, so these need no lock. The operator % refuses floats, whose
// atomic sums would not repeat on a card.
#define INTEGER_ATOMIC(name, result)              \
  template <class I>                              \
  inline I name(I* target, decltype(I() % 1) x) { \
    I old = *target;                              \
    *target = result;                             \
    return old;                                   \
  }
INTEGER_ATOMIC(atomicAdd, old + x)
INTEGER_ATOMIC(atomicOr, old | x)
INTEGER_ATOMIC(atomicMax, old > x ? old : x)

#define MATH_FUNCTION(name)                                     \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
MATH_FUNCTION(erf)
MATH_FUNCTION(exp)
MATH_FUNCTION(fabs)
MATH_FUNCTION(sqrt)
MATH_FUNCTION(expm1)
MATH_FUNCTION(log1p)
MATH_FUNCTION(tanh)
MATH_FUNCTION(sin)
MATH_FUNCTION(cos)

inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline float fmax(float x, float y) { return __builtin_fmaxf(x, y); }
inline double fmax(double x, double y) { return __builtin_fmax(x, y); }
inline float pow(float x, float y) { return __builtin_powf(x, y); }
inline double pow(double x, double y) { return __builtin_pow(x, y); }
inline float rsqrt(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float fast_exp2(float x) { return __builtin_exp2f(x); }
inline float fast_inverse(float x) { return 1 / x; }
inline void load_streaming(void* to, const void* from) { __builtin_memcpy(to, from, 16); }
inline void store_streaming(void* to, const void* from) { __builtin_memcpy(to, from, 16); }

// Done by hand, since g++ has _Float16 only from version 12.
inline float half_to_float(unsigned short bits) {
  unsigned sign = (bits & 0x8000u) << 16, magnitude = (bits & 0x7fffu) << 13;
  if ((bits & 0x7c00) == 0x7c00) return __uint_as_float(sign | 0x7f800000u | magnitude);
  return __uint_as_float(sign | magnitude) * 0x1p112f;
}
inline unsigned short float_to_half(float x) {
  unsigned sign = __float_as_uint(x) >> 16 & 0x8000u, magnitude = __float_as_uint(x) & 0x7fffffffu;
  if (x != x) return 0x7fff;
  if (fabs(x) >= 65520) return sign | 0x7c00;
  if (fabs(x) < 0x1p-14f) return sign | unsigned(__builtin_rintf(fabs(x) * 0x1p24f));
  return sign | (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

}  // namespace emulated
