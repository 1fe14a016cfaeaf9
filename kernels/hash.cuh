// MurmurHash3. Trained embedding tables depend on every bit of it.
#pragma once
#include "common.cuh"

DEVICE u64 avalanche(u64 h) {
  h = (h ^ (h >> 33)) * 0xff51afd7ed558ccdull;
  h = (h ^ (h >> 33)) * 0xc4ceb9fe1a85ec53ull;
  return h ^ (h >> 33);
}

DEVICE u64 rotate64(u64 x, int bits) { return x << bits | x >> (64 - bits); }

constexpr u64 MURMUR_C1 = 0x87c37b91114253d5ull, MURMUR_C2 = 0x4cf5ad432745937full;
DEVICE u64 scramble_low(u64 word) { return rotate64(word * MURMUR_C1, 31) * MURMUR_C2; }
DEVICE u64 scramble_high(u64 word) { return rotate64(word * MURMUR_C2, 33) * MURMUR_C1; }

DEVICE Pack<u32, 4> finish_murmur3(u64 low, u64 high, u64 n_bytes) {
  high ^= n_bytes;
  low = (low ^ n_bytes) + high;
  high = avalanche(high + low);
  low = avalanche(low) + high;
  high += low;
  return {u32(low), u32(low >> 32), u32(high), u32(high >> 32)};
}

// The x64, 128-bit variant.
DEVICE Pack<u32, 4> murmur3(u64 key, u32 seed) {
  return finish_murmur3(seed ^ scramble_low(key), seed, sizeof key);
}

// The first eight bytes as one number, or as many as there are.
DEVICE u64 little_endian(const u8* bytes, i64 n_bytes) {
  u64 word = 0;
  for (int i = 0; i < 8 && i < n_bytes; i++) word |= u64(bytes[i]) << 8 * i;
  return word;
}

// The same variant, of any number of bytes.
DEVICE Pack<u32, 4> murmur3_bytes(const u8* bytes, i64 n_bytes, u32 seed) {
  u64 low = seed, high = seed;
  i64 n_left = n_bytes;
  for (; n_left >= 16; bytes += 16, n_left -= 16) {
    low = (rotate64(low ^ scramble_low(little_endian(bytes, 8)), 27) + high) * 5 + 0x52dce729;
    high = (rotate64(high ^ scramble_high(little_endian(bytes + 8, 8)), 31) + low) * 5 + 0x38495ab5;
  }
  low ^= scramble_low(little_endian(bytes, n_left));
  if (n_left > 8) high ^= scramble_high(little_endian(bytes + 8, n_left - 8));
  return finish_murmur3(low, high, n_bytes);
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
