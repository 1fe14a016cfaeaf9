// The moments of a streamed slice in one pass, since each pass is a trip through memory.
#pragma once
#include "norms.cuh"
#include "streamed.cuh"

// What is kept of some values: how many, their mean, and the sum of their squared distances from it. That sum
// is also kept for the values times SHRINK, since whether it overflows is known only at the end.
template <class A>
using Spread = Pack<A, 4>;
enum SpreadField { COUNT, MEAN, SQUARES, SHRUNK_SQUARES };

template <class A>
DEVICE void add_square(Spread<A>& spread, A distance, A weight) {
  A shrunk = distance * SHRINK<A>;
  spread[SQUARES] += weight * distance * distance;
  spread[SHRUNK_SQUARES] += weight * shrunk * shrunk;
}

template <class A, int V>
DEVICE Spread<A> spread_of(Pack<A, V> values) {
  Spread<A> spread = {{A(V)}};
  unrolled<V>([&](int v) { spread[MEAN] += values[v] * (A(1) / V); });
  if (V > 1) unrolled<V>([&](int v) { add_square(spread, values[v] - spread[MEAN], A(1)); });
  return spread;
}

// The pairwise update of Chan, Golub and LeVeque, in which no large sums cancel.
template <class A>
DEVICE Spread<A> pooled(Spread<A> a, Spread<A> b) {
  Spread<A> both = a;
  both += b;
  A distance = b[MEAN] - a[MEAN], share = b[COUNT] * fast_inverse(at_least(both[COUNT], A(1)));
  // An infinite mean stays as the sum left it.
  both[MEAN] = fabs(distance) < infinity<A>() ? a[MEAN] + distance * share : both[MEAN];
  add_square(both, distance, a[COUNT] * share);
  return both;
}

template <class A, class T, int V, class Column, class Values>
DEVICE Moments<A> moments_of(const Streamed<T, V, Column>& slice, const Values& x, A pivot, A eps) {
  constexpr A HUGE_SQUARES = sizeof(A) == 4 ? 0x1p100 : 0x1p800;
  pivot = fabs(pivot) < infinity<A>() ? pivot : 0;
  Spread<A> spread = slice.reduce_packs(
      Spread<A>{}, [](Spread<A> a, Spread<A> b) { return pooled(a, b); },
      [&](const auto& pack) {
        // Halving first keeps the differences finite.
        Pack<A, V> halves;
        unrolled<V>([&](int v) { halves[v] = A(0.5) * x[pack[v]] - A(0.5) * pivot; });
        return spread_of(halves);
      });
  bool is_huge = !(spread[SQUARES] < HUGE_SQUARES);
  Moments<A> m;
  m.unit = is_huge ? SHRINK<A> : 1;
  m.pivot = pivot * m.unit;
  m.rest = spread[MEAN] * (2 * m.unit);
  A variance = 4 * (is_huge ? spread[SHRUNK_SQUARES] : spread[SQUARES]) / A(at_least(slice.size(), 1ll));
  // Infinite values have no variance.
  m.finish(fabs(spread[MEAN]) < infinity<A>() ? variance : spread[MEAN] - spread[MEAN], eps, is_huge);
  return m;
}
