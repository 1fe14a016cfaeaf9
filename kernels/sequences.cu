// Turns the lengths of sequences into what other kernels index by.
#include "sequences.cuh"
#include "team.cuh"

// The range and the total of some lengths.
struct Summary {
  i64 shortest = TOO_LONG, longest = 0, total = 0;

  // Takes a length into the range, and gives what it adds to a total.
  template <class I>
  DEVICE i64 note(I stored) {
    i64 length = to_index(stored);
    shortest = at_most(length, shortest);
    longest = at_least(length, longest);
    return clamp(length, 0ll, TOO_LONG);
  }

  DEVICE void merge(const Summary& other) {
    shortest = at_most(other.shortest, shortest);
    longest = at_least(other.longest, longest);
    total += other.total;
  }

  // Takes in this thread's share of lengths[begin] up to lengths[end].
  // Trips to memory are nearly all of these kernels' time, so the reads go out together.
  template <int THREADS, class I>
  DEVICE void add(const I* lengths, i64 begin, i64 end) {
    constexpr int IN_FLIGHT = 16;
    for (i64 first = begin + threadIdx.x; first < end; first += IN_FLIGHT * THREADS) {
      I stored[IN_FLIGHT];
      unrolled<IN_FLIGHT>([&](int i) { stored[i] = lengths[at_most(first + i * THREADS, end - 1)]; });
      unrolled<IN_FLIGHT>([&](int i) {
        if (first + i * THREADS < end) total += note(stored[i]);
      });
    }
  }

  template <int THREADS>
  DEVICE void share_range() {
    shortest = team_reduce<THREADS>(shortest, [](i64 a, i64 b) { return at_most(a, b); });
    longest = team_reduce<THREADS>(longest, Larger());
  }
};

// A block sums up `span` lengths.
template <class I, int THREADS>
__global__ void __launch_bounds__(THREADS) summarize_spans(void* spans, const I* lengths, i64 n, i64 span) {
  i64 begin = blockIdx.x * span;
  Summary seen;
  seen.add<THREADS>(lengths, begin, at_most(begin + span, n));
  seen.total = team_reduce<THREADS>(seen.total, Plus());
  seen.share_range<THREADS>();
  if (threadIdx.x == 0) static_cast<Summary*>(spans)[blockIdx.x] = seen;
}

// offsets[s] = the sum of the lengths before s, for s up to n. Also reports their range and total.
// A block takes `span` lengths and first adds up all earlier ones, which leaves the last block knowing
// everything. It reads their summaries from `spans`. If that is null it reads the lengths themselves: with
// few of them, that is cheaper than a second launch.
template <class I, int THREADS>
__global__ void __launch_bounds__(THREADS)
    scan_lengths(i64* offsets, Report* report, const I* lengths, const void* spans, i64 n, i64 span) {
  i64 begin = blockIdx.x * span, end = at_most(begin + span, n);
  I own = begin + threadIdx.x < end ? lengths[begin + threadIdx.x] : I(0);
  Summary seen;
  if (spans) {
    for (u32 earlier = threadIdx.x; earlier < blockIdx.x; earlier += THREADS)
      seen.merge(static_cast<const Summary*>(spans)[earlier]);
  } else {
    seen.add<THREADS>(lengths, 0, begin);
  }
  i64 total = team_reduce<THREADS>(seen.total, Plus());

  __shared__ i64 of_warp[THREADS / WARP];
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  for (i64 first = begin; first < end; first += THREADS) {
    i64 s = first + threadIdx.x, sum = s < end ? seen.note(first == begin ? own : lengths[s]) : 0;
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
  seen.share_range<THREADS>();
  if (threadIdx.x != 0) return;
  offsets[0] = 0;
  report->shortest = seen.shortest;
  report->longest = seen.longest;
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
