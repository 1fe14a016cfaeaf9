#include "dropout.cuh"

// A thread fills PACKS packs of four values, a block's width apart.
template <int PACKS>
__global__ void dropout_mask(float* mask, i64 size, i64 seed, i64 cutoff, double scale) {
  Dropout dropout{seed, cutoff, float(scale)};
  unrolled<PACKS>([&](int k) {
    i64 first = ((i64(blockIdx.x) * PACKS + k) * blockDim.x + threadIdx.x) * 4;
    Pack<float, 4> factors = dropout.mask<4>(first);
    if (first + 4 <= size) return store_output<4>(mask + first, factors, size);
    unrolled<4>([&](int v) {
      if (first + v < size) mask[first + v] = factors[v];
    });
  });
}
