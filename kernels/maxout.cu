// Y[i] is the largest of X[i, 0] ... X[i, pieces - 1], and which[i] is its index, for i below `size`.
// P is the number of pieces where that is small enough to unroll, and otherwise 0.
#include "maxout.cuh"

// A thread takes a full pack of outputs, whose inputs are P adjacent packs.
template <class T, int P>
__global__ void maxout(T* Y, i32* which, const T* X, i64 size, i64 pieces) {
  constexpr int V = FULL_PACK<T>;
  i64 first = thread_index() * V;
  if constexpr (P > 0) {
    if (first + V <= size) {
      Pack<Wide<T>, V> best;
      Pack<i32, V> winners;
      best_pieces<P>(best, winners, [&](int p) { return load<V>(X + first * P + p * V); });
      store<V>(Y + first, best);
      store_raw<V>(which + first, winners);
      return;
    }
  }
  for (i64 i = first; i < first + V && i < size; i++) {
    const T* candidates = X + i * pieces;
    i32 winner = 0;
    for (i32 p = 1; p < pieces; p++)
      if (beats(widen(candidates[p]), widen(candidates[winner]))) winner = p;
    Y[i] = candidates[winner];
    which[i] = winner;
  }
}

// A thread writes PACKS full packs of dX, a block's width apart, so that every store fills whole sectors.
// Neighbouring threads share the dY and `which` that they read through the cache.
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
