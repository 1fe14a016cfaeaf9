// Group norm: each slice (see slices.cuh) is one group of one sample. G and b, which may be null, have a
// value for every `spatial` columns. mean and rstd have one per slice.
#include "norms.cuh"

template <class Slice, class T, class A = Wide<T>>
__global__ void __launch_bounds__(Slice::THREADS)
    group_norm(T* Y, A* mean, A* rstd, const T* X, const A* G, const A* b, double eps, i64 spatial, SLICING) {
  for (Slice slice(SLICED); slice.block_has_work(); slice.next()) {
    auto x = slice.read(X);
    Moments<A> moments = moments_of(slice, x, slice.read_first(X), A(eps));
    auto gain = slice.read_channels(G, A(1), spatial), bias = slice.read_channels(b, A(0), spatial);
    slice.write(Y, [&](auto i) { return moments.normalized(x[i]) * gain[i] + bias[i]; });
    if (slice.is_leader()) mean[slice.index] = moments.mean, rstd[slice.index] = moments.rstd;
  }
}

// The terms of dG and db go to `partials`, whose columns are then summed in a fixed order.
template <class Slice, class T, class A = Wide<T>>
__global__ void __launch_bounds__(Slice::THREADS)
    backprop_group_norm(T* dX, A* partials, const T* dY, const T* X, const A* G, const A* mean, const A* rstd,
                        i64 spatial, SLICING) {
  Slice slice(SLICED);
  typename Slice::template ColumnTerms<A, 2> terms{partials};
  auto gain = slice.read_channels(G, A(1), spatial);
  for (; slice.block_has_work(); slice.next()) {
    auto dy = slice.read(dY), x = slice.read(X);
    A centre = slice.has_work() ? mean[slice.index] : 0, scale = slice.has_work() ? rstd[slice.index] : 0;
    // Halving first keeps the difference finite.
    auto h = [&](auto i) { return (A(0.5) * x[i] - A(0.5) * centre) * (2 * scale); };
    auto dx = backprop_normalized(slice, scale, h, [&](auto i) { return dy[i] * gain[i]; });
    slice.write(dX, [&](auto i) {
      terms.add(slice, 0, i, dy[i] * h(i));
      terms.add(slice, 1, i, dy[i]);
      return dx(i);
    });
  }
  terms.finish(slice);
}
