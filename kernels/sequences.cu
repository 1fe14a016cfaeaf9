// Turns the lengths of sequences into what other kernels index by.
#include "sequences.cuh"
#include "team.cuh"

// offsets[s] = the sum of the lengths before s, for s up to n. Also reports their range and total.
// A block takes `span` lengths, a multiple of THREADS, and first adds up all earlier ones itself: with few
// blocks that is cheaper than a second launch, and leaves the last block knowing everything.
template <class I, int THREADS>
__global__ void __launch_bounds__(THREADS)
    scan_lengths(i64* offsets, Report* report, const I* lengths, i64 n, i64 span) {
  // More rows than any card holds. Clamping to it keeps absurd lengths from wrapping the sum.
  constexpr i64 TOO_LONG = 1ll << 40;
  i64 begin = blockIdx.x * span, end = at_most(begin + span, n);
  i64 shortest = TOO_LONG, longest = 0, total = 0;
  auto note = [&](I stored) {
    i64 length = to_index(stored);
    shortest = at_most(length, shortest);
    longest = at_least(length, longest);
    return clamp(length, 0ll, TOO_LONG);
  };
  // Trips to memory are nearly all of this kernel's time, so the reads go out together.
  constexpr int IN_FLIGHT = 16;
  I own = begin + threadIdx.x < end ? lengths[begin + threadIdx.x] : I(0);
  for (i64 first = 0; first < begin; first += IN_FLIGHT * THREADS) {
    I earlier[IN_FLIGHT];
    unrolled<IN_FLIGHT>(
        [&](int i) { earlier[i] = lengths[at_most(first + i * THREADS + threadIdx.x, begin)]; });
    unrolled<IN_FLIGHT>([&](int i) {
      if (first + i * THREADS < begin) total += note(earlier[i]);
    });
  }
  total = team_reduce<THREADS>(total, Plus());

  __shared__ i64 of_warp[THREADS / WARP];
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  for (i64 first = begin; first < end; first += THREADS) {
    i64 s = first + threadIdx.x, sum = s < end ? note(first == begin ? own : lengths[s]) : 0;
    for (int step = 1; step < WARP; step *= 2) {
      i64 earlier = __shfl_sync(ALL_LANES, sum, (lane - step) & (WARP - 1));
      if (lane >= step) sum += earlier;
    }
    if (lane == WARP - 1) of_warp[warp] = sum;
    __syncthreads();
    for (int w = 0; w < THREADS / WARP; w++) {
      if (w == warp && s < end) offsets[s + 1] = total + sum;
      total += of_warp[w];
    }
    __syncthreads();
  }

  if (blockIdx.x != gridDim.x - 1) return;
  shortest = team_reduce<THREADS>(shortest, [](i64 a, i64 b) { return at_most(a, b); });
  longest = team_reduce<THREADS>(longest, Larger());
  if (threadIdx.x != 0) return;
  offsets[0] = 0;
  report->shortest = shortest;
  report->longest = longest;
  report->total = total;
}

// owners[row] = the sequence that holds the row. One thread per row.
// A search is a chain of trips to memory, so a warp first narrows it down together, 32 ways a trip.
__global__ void find_owners(i32* owners, const i64* offsets, i64 n_sequences, i64 rows) {
  int lane = threadIdx.x % WARP;
  i64 row = thread_index(), low = 0;
  for (i64 span = n_sequences; span > 1;) {
    span = (span + WARP - 1) / WARP;
    i64 probe = low + lane * span;
    u32 reached = __ballot_sync(ALL_LANES, probe < n_sequences && offsets[probe] <= row - lane);
    low += (63 - __clzll(reached)) * span;
  }
  if (row >= rows) return;
  i64 span = 1;
  while (low + span < n_sequences && offsets[low + span] <= row) span *= 2;
  low += span / 2;
  owners[row] = i32(low + sequence_of(row, offsets + low, at_most(span - span / 2, n_sequences - low)));
}
