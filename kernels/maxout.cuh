#pragma once
#include "common.cuh"

// The best of each run of P values, for V runs. `read(p)` gives pack p of the V * P adjacent values.
template <int P, int V, class A, class Read>
DEVICE void best_pieces(Pack<A, V>& best, Pack<i32, V>& which, Read read) {
  Pack<A, V> packs[P];
  unrolled<P>([&](int p) { packs[p] = read(p); });
  unrolled<V * P>([&](int i) {
    A x = packs[i / V][i % V];
    if (i % P == 0 || beats(x, best[i / P])) best[i / P] = x, which[i / P] = i % P;
  });
}
