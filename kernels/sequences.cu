// Turns the lengths of sequences into what other kernels index by.
#include "sequences.cuh"
#include "team.cuh"

// What a length adds to a total.
template <class I>
DEVICE i64 counted(I length) {
  return at_most(to_index(at_least(length, I(0))), TOO_LONG);
}

// The range and the total of some lengths.
struct Summary {
  i64 shortest = TOO_LONG, longest = 0, total = 0;

  DEVICE void merge(const Summary& other) {
    shortest = at_most(other.shortest, shortest);
    longest = at_least(other.longest, longest);
    total += other.total;
  }

  // Takes in this thread's share of lengths[begin] up to lengths[end].
  // A block may do this for thousands of lengths, so the reads go out together, and the range is found in the
  // lengths' own type, which is usually narrower.
  template <int THREADS, class I>
  DEVICE void add(const I* lengths, i64 begin, i64 end) {
    constexpr int IN_FLIGHT = 16;
#pragma unroll 1
    for (i64 first = begin + threadIdx.x; first < end; first += IN_FLIGHT * THREADS) {
      int left = int(at_most(end - first, i64(IN_FLIGHT * THREADS)));
      I stored[IN_FLIGHT];
      unrolled<IN_FLIGHT>(
          [&](int i) { stored[i] = i * THREADS < left ? lengths[first + i * THREADS] : I(0); });
      I low = stored[0], high = 0;
      i64 sum = 0;
      unrolled<IN_FLIGHT>([&](int i) {
        if (i * THREADS < left) low = at_most(stored[i], low);
        high = at_least(stored[i], high), sum += counted(stored[i]);
      });
      merge({to_index(low), to_index(high), sum});
    }
  }

  // The summary of all that the block's threads have taken in.
  template <int THREADS>
  DEVICE Summary of_block() const {
    return {team_reduce<THREADS>(shortest, Smaller()), team_reduce<THREADS>(longest, Larger()),
            team_reduce<THREADS>(total, Plus())};
  }
};

// A block sums up `span` lengths.
template <class I, int THREADS>
__global__ void __launch_bounds__(THREADS) summarize_spans(void* spans, const I* lengths, i64 n, i64 span) {
  i64 begin = blockIdx.x * span;
  Summary seen;
  seen.add<THREADS>(lengths, begin, at_most(begin + span, n));
  seen = seen.of_block<THREADS>();
  if (threadIdx.x == 0) static_cast<Summary*>(spans)[blockIdx.x] = seen;
}

// offsets[s] = the sum of the lengths before s, for s up to n. Also reports their range and total.
// A block takes `span` lengths and first adds up all earlier ones. It reads their summaries from `spans`. If
// that is null it reads the lengths themselves: with few of them, that is cheaper than a second launch. The
// last block has no lengths of its own. It writes the report, while the others write the offsets.
template <class I, int THREADS>
__global__ void __launch_bounds__(THREADS)
    scan_lengths(i64* offsets, Report* report, const I* lengths, const void* spans, i64 n, i64 span) {
  i64 begin = at_most(blockIdx.x * span, n), end = at_most(begin + span, n);
  I own = begin + threadIdx.x < end ? lengths[begin + threadIdx.x] : I(0);
  Summary seen;
  if (spans) {
    for (u32 earlier = threadIdx.x; earlier < blockIdx.x; earlier += THREADS)
      seen.merge(static_cast<const Summary*>(spans)[earlier]);
  } else {
    seen.add<THREADS>(lengths, 0, begin);
  }
  if (begin == n) {
    seen = seen.of_block<THREADS>();
    if (threadIdx.x != 0) return;
    offsets[0] = 0;
    report->shortest = seen.shortest, report->longest = seen.longest, report->total = seen.total;
    return;
  }

  __shared__ i64 of_warp[THREADS / WARP];
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  i64 total = team_reduce<THREADS>(seen.total, Plus());
  for (i64 first = begin; first < end; first += THREADS) {
    i64 s = first + threadIdx.x, sum = s < end ? counted(first == begin ? own : lengths[s]) : 0;
    for (int step = 1; step < WARP; step *= 2) {
      i64 earlier = __shfl_sync(ALL_LANES, sum, (lane - step) & (WARP - 1));
      if (lane >= step) sum += earlier;
    }
    if (lane == WARP - 1) of_warp[warp] = sum;
    __syncthreads();
    unrolled<THREADS / WARP>([&](int w) {
      if (w == warp) sum += total;
      total += of_warp[w];
    });
    if (s < end) offsets[s + 1] = sum;
    __syncthreads();
  }
}

// owners[row] = the sequence that holds the row. One thread per row.
__global__ void find_owners(i32* owners, const i64* offsets, i64 n_sequences, i64 rows) {
  i64 row = thread_index(), sequence = sequence_of_lane(row, offsets, n_sequences);
  if (row < rows) owners[row] = i32(sequence);
}
