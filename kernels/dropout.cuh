// Dropout from Philox4x32-10 (Salmon et al., 2011). The mask is a function of a seed and a position, so
// it does not depend on the grid, and a backward pass can draw it again rather than store it.
#pragma once
#include "common.cuh"

DEVICE Pack<u32, 4> philox(u64 counter, u64 seed) {
  Pack<u32, 4> x = {u32(counter), u32(counter >> 32), 0, 0};
  u32 key_low = u32(seed), key_high = u32(seed >> 32);
  unrolled<10>([&](int) {
    // One 64-bit product would compile to an extra addition, and arithmetic limits this loop.
    constexpr u32 FIRST = 0xD2511F53u, SECOND = 0xCD9E8D57u;
    x = {__umulhi(SECOND, x[2]) ^ x[1] ^ key_low, SECOND * x[2], __umulhi(FIRST, x[0]) ^ x[3] ^ key_high,
         FIRST * x[0]};
    key_low += 0x9E3779B9u, key_high += 0xBB67AE85u;
  });
  return x;
}

// `cutoff` is the rate times 2^32, and `scale` is 1 / (1 - rate).
struct Dropout {
  i64 seed, cutoff;
  float scale;

  // The mask at V positions from `first` on. V is 1, or 4 with `first` a multiple of it.
  template <int V>
  DEVICE Pack<float, V> mask(i64 first) const {
    Pack<u32, 4> draws = philox(u64(first) / 4, seed);
    if (V == 1) draws[0] = first & 2 ? (first & 1 ? draws[3] : draws[2]) : (first & 1 ? draws[1] : draws[0]);
    Pack<float, V> factors;
    unrolled<V>([&](int v) { factors[v] = draws[v] >= cutoff ? scale : 0; });
    return factors;
  }
};
