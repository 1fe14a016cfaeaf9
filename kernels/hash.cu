#include "elementwise.cuh"
#include "hash.cuh"

// keys (n, 4) = the hash of each id. One thread per id. The ids are often a column of a matrix.
template <class I>
__global__ void hash(u32* keys, const I* ids, i64 step_bytes, i64 n, i64 seed) {
  i64 i = thread_index();
  if (i < n) store_raw<4>(keys + 4 * i, murmur3(u64(View<const I>{ids, step_bytes, 0}.at(i, 0)), u32(seed)));
}

// hashes[i] = MurmurHash64A, with seed 0, of the n keys from keys[i] on. One thread per hash.
template <class I>
__global__ void ngrams(u64* hashes, const I* keys, i64 n_hashes, i64 n) {
  constexpr u64 M = 0xc6a4a7935bd1e995ull;
  i64 i = thread_index();
  if (i >= n_hashes) return;
  auto fold = [](u64 x) { return x ^ (x >> 47); };
  u64 h = u64(8 * n) * M;
  for (i64 k = 0; k < n; k++) h = (h ^ (fold(u64(keys[i + k]) * M) * M)) * M;
  hashes[i] = fold(fold(h) * M);
}
