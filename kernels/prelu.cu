// A leaky relu whose slopes W are learned: one per column of the last axis, or one for all.
// Threads step through the flat array by `stride` values, a multiple of the number of slopes, so each keeps
// its V slopes, and its share of their gradient, in registers.
#include "activations.cuh"

constexpr int IN_FLIGHT = 2;

template <int V, class A>
DEVICE Pack<A, V> slopes_at(i64 first, const A* W, i64 n_slopes) {
  if (n_slopes > 1) return load<V>(W + u64(first) % u64(n_slopes));
  Pack<A, V> slopes;
  unrolled<V>([&](int v) { slopes[v] = W[0]; });
  return slopes;
}

// The grid covers the array in IN_FLIGHT strides.
template <class T, int V, class A = Wide<T>>
__global__ void prelu(T* Y, const T* X, const A* W, i64 n_slopes, i64 size, i64 stride) {
  i64 first = thread_index() * V;
  if (first >= stride) return;
  Pack<T, V> x[IN_FLIGHT];
  unrolled<IN_FLIGHT>([&](int k) { x[k] = load_raw<V>(X + at_most(first + k * stride, size - V)); });
  Pack<A, V> slopes = slopes_at<V>(first, W, n_slopes);
  unrolled<IN_FLIGHT>([&](int k) {
    Pack<A, V> y;
    unrolled<V>([&](int v) { y[v] = LeakyRelu<A>{slopes[v]}.value(widen(x[k][v])); });
    if (first + k * stride < size) store<V>(Y + first + k * stride, y);
  });
}

// `partials` has `stride` values. As a matrix with a column per slope, its column sums are dW.
template <class T, int V, class A = Wide<T>>
__global__ void backprop_prelu(T* dX, A* partials, const T* dY, const T* X, const A* W, i64 n_slopes,
                               i64 size, i64 stride) {
  i64 first = thread_index() * V;
  if (first >= stride) return;
  Pack<A, V> slopes = slopes_at<V>(first, W, n_slopes), d_slopes = {};
  for (i64 at = first; at < size; at += IN_FLIGHT * stride) {
    Pack<T, V> dys[IN_FLIGHT], xs[IN_FLIGHT];
    unrolled<IN_FLIGHT>([&](int k) {
      i64 from = at + k * stride < size ? at + k * stride : at;
      dys[k] = load_raw<V>(dY + from), xs[k] = load_raw<V>(X + from);
    });
    unrolled<IN_FLIGHT>([&](int k) {
      if (at + k * stride >= size) return;
      Pack<A, V> dx;
      unrolled<V>([&](int v) {
        A dy = widen(dys[k][v]), x = widen(xs[k][v]);
        dx[v] = dy * (x > 0 ? 1 : x == x ? slopes[v] : x);
        d_slopes[v] += x > 0 ? 0 : dy * x;
      });
      store<V>(dX + at + k * stride, dx);
    });
  }
  store<V>(partials + first, d_slopes);
}
