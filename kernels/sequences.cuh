// Finding one's place among sequences. Sequence s is rows offsets[s] to offsets[s + 1].
#pragma once
#include "common.cuh"

// More rows than any card holds. Clamping to it keeps absurd lengths from wrapping a sum.
constexpr i64 TOO_LONG = 1ll << 40;

// The sequence that holds `row`. Empty sequences hold none.
DEVICE i64 sequence_of(i64 row, const i64* offsets, i64 n_sequences) {
  i64 low = 0, high = n_sequences;
  while (high - low > 1) {
    i64 middle = (low + high) / 2;
    (offsets[middle] <= row ? low : high) = middle;
  }
  return low;
}
