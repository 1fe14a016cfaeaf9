// The emulator's scheduler, as the kernels see it.
#pragma once

namespace emulated {

struct Dim3 {
  unsigned x, y, z;
};

enum class Exchange { SHUFFLE, BALLOT };

#pragma GCC visibility push(default)
extern Dim3 threadIdx, blockIdx, blockDim, gridDim;

// Returns when every live thread of the block has called it.
void block_barrier();

// Returns when every live lane in `lanes` has called it: with the word of lane `source` for a shuffle, and
// with a bit for each lane whose word is not zero for a ballot.
unsigned long long warp_exchange(Exchange kind, unsigned lanes, unsigned long long word, int source);
#pragma GCC visibility pop

}  // namespace emulated
