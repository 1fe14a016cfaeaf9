// Reductions across a team of adjacent threads, in a fixed order so that results repeat bit for bit.
#pragma once
#include "common.cuh"

struct Plus {
  template <class A>
  DEVICE A operator()(A a, A b) const {
    return a + b;
  }
};

// Propagates NaN.
struct Larger {
  template <class A>
  DEVICE A operator()(A a, A b) const {
    return beats(b, a) ? b : a;
  }
};

// For values that are not NaN.
struct Smaller {
  template <class A>
  DEVICE A operator()(A a, A b) const {
    return b < a ? b : a;
  }
};

// A score and its index as one positive number, so that the largest is the argmax, by the rule of `beats`.
DEVICE u64 ranked(float score, i32 index) {
  // Adding zero turns -0 into 0.
  u32 bits = __float_as_uint(score + 0.f), order = score != score ? ~0u
                                                   : bits >> 31   ? ~bits
                                                                  : bits | 1u << 31;
  return u64(order) << 32 | ~u32(index);
}
DEVICE bool ranks_nan(u64 rank) { return u32(rank >> 32) == ~0u; }
DEVICE i32 ranked_index(u64 rank) { return i32(~u32(rank)); }

// Combines one value from each of TEAM threads, and gives all of them the result. TEAM is a power of two.
// Whole warps must call it together, and a team larger than a warp must be the whole block.
template <int TEAM, class A, class Combine>
DEVICE A team_reduce(A x, Combine combine) {
  constexpr int LANES = TEAM < WARP ? TEAM : WARP;
#pragma unroll
  for (int step = LANES / 2; step > 0; step /= 2) x = combine(x, __shfl_xor_sync(ALL_LANES, x, step));
  if constexpr (TEAM > WARP) {
    __shared__ A of_warp[TEAM / WARP];
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = x;
    __syncthreads();
    x = of_warp[threadIdx.x % (TEAM / WARP)];
    __syncthreads();
    x = team_reduce<TEAM / WARP>(x, combine);
  }
  return x;
}
