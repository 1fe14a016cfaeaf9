// MurmurHash3 (x64, 128 bits) of one 64-bit key. Trained embedding tables depend on every bit of it.
#pragma once
#include "common.cuh"

DEVICE u64 avalanche(u64 h) {
  h = (h ^ (h >> 33)) * 0xff51afd7ed558ccdull;
  h = (h ^ (h >> 33)) * 0xc4ceb9fe1a85ec53ull;
  return h ^ (h >> 33);
}

DEVICE Pack<u32, 4> murmur3(u64 key, u32 seed) {
  constexpr u64 KEY_BYTES = 8;
  key *= 0x87c37b91114253d5ull;
  key = (key << 31 | key >> 33) * 0x4cf5ad432745937full;
  u64 high = seed ^ KEY_BYTES, low = (high ^ key) + high;
  high = avalanche(high + low);
  low = avalanche(low) + high;
  high += low;
  return {u32(low), u32(low >> 32), u32(high), u32(high >> 32)};
}

DEVICE u32 rotate(u32 x, int bits) { return x << bits | x >> (32 - bits); }

// The x86, 32-bit variant.
DEVICE u32 murmur3_32(u64 key, u32 seed) {
  u32 h = seed;
  unrolled<2>([&](int word) {
    h = rotate(h ^ rotate(u32(key >> 32 * word) * 0xcc9e2d51u, 15) * 0x1b873593u, 13) * 5 + 0xe6546b64u;
  });
  h ^= sizeof key;
  h = (h ^ h >> 16) * 0x85ebca6bu;
  h = (h ^ h >> 13) * 0xc2b2ae35u;
  return h ^ h >> 16;
}
