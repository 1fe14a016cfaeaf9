#include "hash.cuh"

// keys (n, 4) = the hash of each id. One thread per id.
template <class I>
__global__ void hash(u32* keys, const I* ids, i64 n, i64 seed) {
  i64 i = thread_index();
  if (i < n) store_raw<4>(keys + 4 * i, murmur3(u64(ids[i]), u32(seed)));
}
