// A leaky relu whose slopes W are learned. X is (outer, n_slopes, run): each slope serves a run of values.
// Threads step through the flat array by `stride` values, a multiple of n_slopes * run, so each keeps its V
// slopes, and its share of their gradient, in registers.
#include "activations.cuh"
#include "team.cuh"

constexpr int IN_FLIGHT = 2;

// Unless there is one slope for all, n_slopes * run is a multiple of V.
template <int V, class A>
DEVICE Pack<A, V> slopes_at(i64 first, const A* W, i64 n_slopes, i64 run) {
  if (n_slopes > 1 && run == 1) return load<V>(W + u64(first) % u64(n_slopes));
  Pack<A, V> slopes;
  if (n_slopes == 1) {
    unrolled<V>([&](int v) { slopes[v] = W[0]; });
    return slopes;
  }
  u64 runs_before = u64(first) / u64(run), channel = runs_before % u64(n_slopes);
  i64 left_in_run = (runs_before + 1) * run - first;
  unrolled<V>([&](int v) {
    slopes[v] = W[channel];
    if (--left_in_run == 0) left_in_run = run, channel++;
  });
  return slopes;
}

// Gives dX for one pack, and adds to the gradient of its slopes.
template <class T, int V, class A>
DEVICE Pack<A, V> backprop_pack(Pack<T, V> dys, Pack<T, V> xs, Pack<A, V> slopes, Pack<A, V>& d_slopes) {
  Pack<A, V> dx;
  unrolled<V>([&](int v) {
    A dy = widen(dys[v]), x = widen(xs[v]);
    dx[v] = dy * (x > 0 ? 1 : x == x ? slopes[v] : x);
    d_slopes[v] += x > 0 ? 0 : dy * x;
  });
  return dx;
}

// The grid covers the array in IN_FLIGHT strides.
template <class T, int V, class A = Wide<T>>
__global__ void prelu(T* Y, const T* X, const A* W, i64 n_slopes, i64 run, i64 size, i64 stride) {
  i64 first = thread_index() * V;
  if (first >= stride) return;
  Pack<T, V> x[IN_FLIGHT];
  unrolled<IN_FLIGHT>([&](int k) { x[k] = load_raw<V>(X + at_most(first + k * stride, size - V)); });
  Pack<A, V> slopes = slopes_at<V>(first, W, n_slopes, run);
  unrolled<IN_FLIGHT>([&](int k) {
    Pack<A, V> y;
    unrolled<V>([&](int v) { y[v] = LeakyRelu<A>{slopes[v]}.value(widen(x[k][v])); });
    if (first + k * stride < size) store<V>(Y + first + k * stride, y);
  });
}

// `partials` has `stride` values. Laid out as X is, their sum for each slope is dW.
template <class T, int V, class A = Wide<T>>
__global__ void backprop_prelu(T* dX, A* partials, const T* dY, const T* X, const A* W, i64 n_slopes, i64 run,
                               i64 size, i64 stride) {
  i64 first = thread_index() * V;
  if (first >= stride) return;
  Pack<A, V> slopes = slopes_at<V>(first, W, n_slopes, run), d_slopes = {};
  for (i64 at = first; at < size; at += IN_FLIGHT * stride) {
    Pack<T, V> dys[IN_FLIGHT], xs[IN_FLIGHT];
    unrolled<IN_FLIGHT>([&](int k) {
      i64 from = at + k * stride < size ? at + k * stride : at;
      dys[k] = load_raw<V>(dY + from), xs[k] = load_raw<V>(X + from);
    });
    unrolled<IN_FLIGHT>([&](int k) {
      if (at + k * stride >= size) return;
      store<V>(dX + at + k * stride, backprop_pack(dys[k], xs[k], slopes, d_slopes));
    });
  }
  store<V>(partials + first, d_slopes);
}

// For one slope or long runs, where a partial sum for each place in a run would be a large array. `shares`
// blocks take each slope's packs in turn, and leave one sum each in `partials` (shares, n_slopes). V divides
// `run`.
template <class T, int V, int THREADS, class A = Wide<T>>
__global__ void backprop_prelu_runs(T* dX, A* partials, const T* dY, const T* X, const A* W, i64 n_slopes,
                                    i64 run, i64 size, i64 shares) {
  i64 channel = blockIdx.x % n_slopes, share = blockIdx.x / n_slopes;
  i64 count = size / n_slopes, stride = shares * THREADS * V;
  Pack<A, V> slopes = slopes_at<V>(0, W + channel, 1, run), d_slopes = {};
  for (i64 first = (share * THREADS + threadIdx.x) * V; first < count; first += IN_FLIGHT * stride) {
    i64 at[IN_FLIGHT];
    Pack<T, V> dys[IN_FLIGHT], xs[IN_FLIGHT];
    unrolled<IN_FLIGHT>([&](int k) {
      i64 i = first + k * stride < count ? first + k * stride : first;
      at[k] = n_slopes == 1 ? i : i + (u64(i) / u64(run) * (n_slopes - 1) + channel) * run;
      dys[k] = load_raw<V>(dY + at[k]), xs[k] = load_raw<V>(X + at[k]);
    });
    unrolled<IN_FLIGHT>([&](int k) {
      if (first + k * stride < count) store<V>(dX + at[k], backprop_pack(dys[k], xs[k], slopes, d_slopes));
    });
  }
  A total = 0;
  unrolled<V>([&](int v) { total += d_slopes[v]; });
  total = team_reduce<THREADS>(total, Plus());
  if (threadIdx.x == 0) partials[blockIdx.x] = total;
}

// dW = the sum of `partials` (rows, n_slopes, run) for each slope. A team is one thread, or the whole block.
template <class T, int TEAM, class A = Wide<T>>
__global__ void __launch_bounds__(1024)
    sum_partials(T* dW, const A* partials, i64 rows, i64 n_slopes, i64 run) {
  i64 slope = thread_index() / TEAM;
  if (slope >= n_slopes) return;
  A total = 0;
#pragma unroll 8
  for (int i = threadIdx.x % TEAM; i < int(rows * run); i += TEAM)
    total += partials[(i / u32(run) * n_slopes + slope) * run + i % u32(run)];
  total = team_reduce<TEAM>(total, Plus());
  if (threadIdx.x % TEAM == 0) dW[slope] = narrow<T>(total);
}
