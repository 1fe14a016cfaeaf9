// thinc's SparseLinear: each key adds two hashed weights per class, times its value (null: 1).
// Sequence s has keys offsets[s] to offsets[s + 1].
#include "hash.cuh"
#include "sequences.cuh"
#include "team.cuh"

// The first version of the layer lets the classes' weights overlap.
DEVICE i64 weight_index(u64 key, u32 seed, i64 c, i64 length, bool overlaps) {
  u32 hash = murmur3_32(key, seed);
  return overlaps ? (hash & u32(length - 1)) + c : c * length + hash % u32(length);
}

// A block takes one score of Y (sequences, n_classes).
template <int THREADS>
__global__ void __launch_bounds__(THREADS)
    sparse_linear(float* Y, const float* W, const float* b, const u64* keys, const float* values,
                  const i64* offsets, i64 n_classes, i64 length, i64 overlaps) {
  i64 s = blockIdx.x / n_classes, c = blockIdx.x % n_classes;
  float sum = 0;
  for (i64 k = offsets[s] + threadIdx.x; k < offsets[s + 1]; k += THREADS) {
    auto weight = [&](u32 seed) { return W[weight_index(keys[k], seed, c, length, overlaps)]; };
    sum += (weight(0) + weight(1)) * (values ? values[k] : 1);
  }
  sum = team_reduce<THREADS>(sum, Plus());
  if (threadIdx.x == 0) Y[blockIdx.x] = sum + b[c];
}

// A thread takes a key and a class: one term of the gradient, and the two weights that it belongs to.
__global__ void sparse_terms(float* terms, i64* indices, const float* dY, const u64* keys,
                             const float* values, const i64* offsets, i64 n_classes, i64 length, i64 overlaps,
                             i64 n_sequences) {
  i64 i = thread_index(), k = i / n_classes, c = i % n_classes;
  if (k >= offsets[n_sequences]) return;
  terms[i] = dY[sequence_of(k, offsets, n_sequences) * n_classes + c] * (values ? values[k] : 1);
  unrolled<2>([&](int seed) { indices[2 * i + seed] = weight_index(keys[k], seed, c, length, overlaps); });
}
