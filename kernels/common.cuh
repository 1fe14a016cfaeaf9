// Types, vector loads and arithmetic for all kernels. No CUDA header is needed, which keeps installs simple.
//
// Scalar kernel arguments are always i64 or double, so that a launch packs Python numbers as they are.
// Arrays are C-contiguous and start on a 16-byte boundary.
#pragma once

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#define DEVICE __device__ __forceinline__

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

struct half {
  u16 bits;
};

struct bfloat16 {
  u16 bits;
};

#ifdef __CUDA_ARCH__
// The instructions that have no built-in function. The emulator supplies its own.
DEVICE float half_to_float(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
DEVICE u16 float_to_half(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
// One instruction each and good to 2 ulp. The exact forms would make float16 activations compute-bound.
DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float fast_inverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
// These move 16 bytes, which the cache then gives up first.
DEVICE void load_streaming(void* to, const void* from) { *(uint4*)to = __ldcs((const uint4*)from); }
DEVICE void store_streaming(void* to, const void* from) { __stcs((uint4*)to, *(const uint4*)from); }
#endif

DEVICE float fast_exp(float x) { return fast_exp2(x * 1.44269504f); }
DEVICE double fast_exp(double x) { return exp(x); }
DEVICE double fast_inverse(double x) { return 1 / x; }

DEVICE float widen(half x) { return half_to_float(x.bits); }
DEVICE float widen(bfloat16 x) { return __uint_as_float(u32(x.bits) << 16); }
DEVICE float widen(float x) { return x; }
DEVICE double widen(double x) { return x; }

// The type in which values stored as T are computed.
template <class T>
using Wide = decltype(widen(T()));

template <class T>
DEVICE T narrow(Wide<T> x) {
  return x;
}
template <>
DEVICE half narrow<half>(float x) {
  return {float_to_half(x)};
}
template <>
DEVICE bfloat16 narrow<bfloat16>(float x) {
  // Rounds to nearest even by hand, since cards before sm_80 have no instruction for it.
  u32 bits = __float_as_uint(x);
  return {u16(x == x ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fff)};
}

// An index of any integer type. Huge unsigned values stay huge, so that a range check still sees them.
template <class I>
DEVICE i64 to_index(I x) {
  return x > I(0) && i64(x) < 0 ? i64(~0ull >> 1) : i64(x);
}

template <class A>
DEVICE A infinity() {
  return A(__uint_as_float(0x7f800000u));
}

// These return x when it is NaN, which fmax and fmin would swallow.
template <class A>
DEVICE A at_least(A x, A low) {
  return x < low ? low : x;
}
template <class A>
DEVICE A at_most(A x, A high) {
  return x > high ? high : x;
}
template <class A>
DEVICE A clamp(A x, A low, A high) {
  return at_most(at_least(x, low), high);
}

// Whether x replaces the best so far in an argmax: the first NaN wins, and so does the first of a tie.
template <class A>
DEVICE bool beats(A x, A best) {
  return !(x <= best) && best == best;
}

// V adjacent values that move in one instruction.
template <class T, int V>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Pack {
  T at[V];
  DEVICE T& operator[](int i) { return at[i]; }
  DEVICE const T& operator[](int i) const { return at[i]; }
};

// The values of T in the widest load, 16 bytes.
template <class T>
constexpr int FULL_PACK = 16 / sizeof(T);

// Calls f(0) ... f(N - 1) unrolled, so that arrays indexed by the argument stay in registers.
template <int N, class F>
DEVICE void unrolled(F f) {
#pragma unroll
  for (int i = 0; i < N; i++) f(i);
}

template <int V, class T>
DEVICE Pack<T, V> load_raw(const T* from) {
  return *reinterpret_cast<const Pack<T, V>*>(from);
}
template <int V, class T>
DEVICE void store_raw(T* to, Pack<T, V> values) {
  *reinterpret_cast<Pack<T, V>*>(to) = values;
}

// For an input that is read once. It then pushes less of itself out of the cache before that has been read.
template <class Item>
DEVICE Item load_once(const Item* from) {
  if constexpr (sizeof(Item) != 16 || alignof(Item) != 16) return *from;
  Item item;
  load_streaming(&item, from);
  return item;
}

// An array of more bytes than this cannot stay in an H200's cache for the next kernel.
constexpr i64 CACHE_BYTES = 64 << 20;

// For kernels that mostly write. If the array cannot stay in the cache anyway, saying so makes them up to
// a tenth quicker.
template <int V, class T>
DEVICE void store_output(T* to, Pack<T, V> values, i64 array_size) {
  if (sizeof(values) == 16 && array_size * sizeof(T) > CACHE_BYTES) return store_streaming(to, &values);
  store_raw<V>(to, values);
}

template <int V, class T>
DEVICE Pack<Wide<T>, V> load(const T* from) {
  Pack<T, V> stored = load_raw<V>(from);
  Pack<Wide<T>, V> values;
  unrolled<V>([&](int v) { values[v] = widen(stored[v]); });
  return values;
}
template <int V, class T>
DEVICE void store(T* to, Pack<Wide<T>, V> values) {
  Pack<T, V> stored;
  unrolled<V>([&](int v) { stored[v] = narrow<T>(values[v]); });
  store_raw<V>(to, stored);
}

template <class A, int V>
DEVICE void operator+=(Pack<A, V>& sum, const Pack<A, V>& term) {
  unrolled<V>([&](int v) { sum[v] += term[v]; });
}

template <class A, int V>
DEVICE void operator*=(Pack<A, V>& product, const Pack<A, V>& factor) {
  unrolled<V>([&](int v) { product[v] *= factor[v]; });
}

DEVICE i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Kernels over a (rows, width) matrix use 2D blocks, which spares them a division: x runs along a row, V
// columns to a thread, and y runs down the rows. The grid's y shares out the columns of wide rows.
// `matrix_launch` in ops/support/grid.py sizes them.
DEVICE i64 thread_row() { return i64(blockIdx.x) * blockDim.y + threadIdx.y; }

template <int V, class F>
DEVICE void for_thread_columns(i64 width, F f) {
  u32 first = (blockIdx.y * blockDim.x + threadIdx.x) * V, step = gridDim.y * blockDim.x * V;
  for (i64 column = first; column < width; column += step) f(column);
}

// What a kernel tells the host about its input, in host memory. The fields match device/report.py.
struct Report {
  i64 has_bad_index, bad_index, shortest, longest, total;
  DEVICE void reject(i64 index) {
    has_bad_index = 1;
    bad_index = index;
  }
};
