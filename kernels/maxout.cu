// Y[i] is the largest of X[i, 0] ... X[i, pieces - 1], and which[i] is its index, for i below `size`.
#include "maxout.cuh"

// A thread takes a full pack of outputs, whose inputs are P adjacent packs.
template <class T, int P>
__global__ void maxout(T* Y, i32* which, const T* X, i64 size) {
  constexpr int V = FULL_PACK<T>;
  i64 first = thread_index() * V;
  if (first + V <= size) {
    Pack<Wide<T>, V> best;
    Pack<i32, V> winners;
    best_pieces<P>(best, winners, [&](int p) { return load<V>(X + first * P + p * V); });
    store<V>(Y + first, best);
    store_raw<V>(which + first, winners);
    return;
  }
  for (i64 i = first; i < size; i++) {
    const T* candidates = X + i * P;
    i32 winner = 0;
    for (i32 p = 1; p < P; p++)
      if (beats(widen(candidates[p]), widen(candidates[winner]))) winner = p;
    Y[i] = candidates[winner];
    which[i] = winner;
  }
}

template <class A>
struct Candidate {
  A value;
  i32 piece;
  DEVICE bool outranks(Candidate other) const {
    return piece < other.piece ? !beats(other.value, value) : beats(value, other.value);
  }
};

// For any number of pieces, at any address. The threads in x share the pieces of one output, and y runs over
// the outputs. The threads in x are a power of two, and no more than the pieces.
template <class T, int THREADS>
__global__ void __launch_bounds__(THREADS) maxout_shared(T* Y, i32* which, const T* X, i64 size, i64 pieces) {
  constexpr int IN_FLIGHT = 8;
  __shared__ Candidate<Wide<T>> of_thread[THREADS];
  // Threads past the end repeat the last output, since all must reach the barriers.
  const T* candidates = X + at_most(thread_row(), size - 1) * pieces;
  const i64 step = blockDim.x;
  Candidate<Wide<T>> best = {-infinity<Wide<T>>(), i32(threadIdx.x)};
  for (i64 first = threadIdx.x; first < pieces; first += IN_FLIGHT * step) {
    Wide<T> values[IN_FLIGHT];
    unrolled<IN_FLIGHT>([&](int i) {
      values[i] = first + i * step < pieces ? widen(candidates[first + i * step]) : -infinity<Wide<T>>();
    });
    unrolled<IN_FLIGHT>([&](int i) {
      if (beats(values[i], best.value)) best = {values[i], i32(first + i * step)};
    });
  }

  // In each round, the upper half of the threads that are left hand their best to the lower half.
  auto* own = of_thread + threadIdx.y * blockDim.x + threadIdx.x;
  for (u32 left = blockDim.x / 2; left > 0; left /= 2) {
    if (threadIdx.x >= left && threadIdx.x < 2 * left) *own = best;
    __syncthreads();
    if (threadIdx.x < left && own[left].outranks(best)) best = own[left];
  }
  if (threadIdx.x != 0 || thread_row() >= size) return;
  Y[thread_row()] = narrow<T>(best.value);
  which[thread_row()] = best.piece;
}

// Writes each gradient into a dX of zeros. One thread per output.
template <class T, class I>
__global__ void place_winners(T* dX, Report* report, const T* dY, const I* which, i64 size, i64 pieces) {
  i64 i = thread_index();
  if (i >= size) return;
  i64 winner = to_index(which[i]);
  if (winner < 0 || winner >= pieces) return report->reject(which[i]);
  dX[i * pieces + winner] = dY[i];
}

// A thread writes PACKS full packs of dX, a block's width apart, so that every store fills whole sectors.
// Neighbouring threads share the dY and `which` that they read through the cache.
// P is the number of pieces where that is small enough to unroll, and otherwise 0.
template <class T, class I, int P, int PACKS>
__global__ void backprop_maxout(T* __restrict__ dX, Report* report, const T* __restrict__ dY,
                                const I* __restrict__ which, i64 size, i64 any_pieces) {
  constexpr int V = FULL_PACK<T>;
  const i64 pieces = P > 0 ? P : any_pieces, total = size * pieces;
  // The most outputs that one pack of dX can belong to.
  constexpr int OUTPUTS = P > 0 ? (V + 2 * P - 2) / P : 2;
  auto first_of = [&](int k) { return ((i64(blockIdx.x) * PACKS + k) * blockDim.x + threadIdx.x) * V; };
  T gradients[PACKS][OUTPUTS];
  I winners[PACKS][OUTPUTS];
  unrolled<PACKS * OUTPUTS>([&](int j) {
    int k = j / OUTPUTS, o = j % OUTPUTS;
    i64 i = at_most<i64>(u64(first_of(k)) / u64(pieces) + o, size - 1);
    gradients[k][o] = dY[i];
    winners[k][o] = which[i];
  });
  unrolled<PACKS>([&](int k) {
    i64 first = first_of(k);
    i32 first_piece = i32(u64(first) % u64(pieces));
    Pack<T, V> values = {};
    unrolled<OUTPUTS>([&](int o) {
      i64 winner = to_index(winners[k][o]);
      if (winner < 0 || winner >= pieces) report->reject(winners[k][o]);
      i32 place = o * i32(pieces) + i32(winner) - first_piece;
      unrolled<V>([&](int v) { values[v] = v == place ? gradients[k][o] : values[v]; });
    });
    if (first + V <= total) return store_raw<V>(dX + first, values);
    unrolled<V>([&](int v) {
      if (first + v < total) dX[first + v] = values[v];
    });
  });
}
