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

// The same, where the lanes of a whole warp ask for consecutive rows. Rows past the end get the last
// sequence. A search is a chain of trips to memory, so the warp first narrows it down together, 32 ways a
// trip.
DEVICE i64 sequence_of_lane(i64 row, const i64* offsets, i64 n_sequences) {
  int lane = threadIdx.x % WARP;
  i64 low = 0;
  for (i64 span = n_sequences; span > 1;) {
    span = (span + WARP - 1) / WARP;
    i64 probe = low + lane * span;
    u32 reached = __ballot_sync(ALL_LANES, probe < n_sequences && offsets[probe] <= row - lane);
    low += (63 - __clzll(reached)) * span;
  }
  i64 span = 1;
  while (low + span < n_sequences && offsets[low + span] <= row) span *= 2;
  low += span / 2;
  return low + sequence_of(row, offsets + low, at_most(span - span / 2, n_sequences - low));
}
