// Group norm: each slice (see slices.cuh) is one group of one sample. G and b, which may be null, have a
// value for every `spatial` columns. mean and rstd have one per slice.
#include "streamed_moments.cuh"

// Halving first keeps the difference finite.
template <class A>
DEVICE A normalized(A x, A mean, A rstd) {
  return (A(0.5) * x - A(0.5) * mean) * (2 * rstd);
}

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

// For held slices. The terms of dG and db go to `partials`, whose columns are then summed in a fixed order.
template <class Slice, class T, class A = Wide<T>>
__global__ void __launch_bounds__(Slice::THREADS)
    backprop_group_norm(T* dX, A* partials, const T* dY, const T* X, const A* G, const A* mean, const A* rstd,
                        i64 spatial, SLICING) {
  Slice slice(SLICED);
  typename Slice::template ColumnTerms<A, 2> terms{partials};
  auto gain = slice.read_channels(G, A(1), spatial);
  for (; slice.block_has_work(); slice.next()) {
    auto dy = slice.read(dY);
    auto x = slice.read_other(X);
    A centre = slice.has_work() ? mean[slice.index] : 0, scale = slice.has_work() ? rstd[slice.index] : 0;
    auto h = [&](auto i) { return normalized(x[i], centre, scale); };
    auto dx = backprop_normalized(slice, scale, h, [&](auto i) { return dy[i] * gain[i]; });
    slice.write(dX, [&](auto i) {
      terms.add(slice, 0, i, dy[i] * h(i));
      terms.add(slice, 1, i, dy[i]);
      return dx(i);
    });
  }
  terms.finish(slice);
}

// The sums of a gradient times the normalized values, and of the gradient alone.
template <class A>
using GradientSums = Pack<A, 2>;

struct AddSums {
  template <class A>
  DEVICE GradientSums<A> operator()(GradientSums<A> a, GradientSums<A> b) const {
    a += b;
    return a;
  }
};

// Here a streamed slice is one channel. `sums` is (sequences, 2, channels): their shares of dG, then of db.
// With POOLED, all rows count as one sequence, and a row's statistics are those of owners[row], or its own if
// `owners` is null.
template <class Slice, class T, bool POOLED, class A = Wide<T>>
__global__ void __launch_bounds__(Slice::THREADS)
    sum_channels(A* sums, const T* dY, const T* X, const A* mean, const A* rstd, const i32* owners,
                 i64 n_groups, SLICING) {
  Slice channel(SLICED);
  auto dy = channel.read(dY);
  auto x = channel.read_other(X);
  i64 group = channel.j / (per_row / n_groups);
  auto total = channel.reduce(GradientSums<A>{}, AddSums(), [&](const auto& i) {
    i64 sample = !POOLED  ? channel.sequence
                 : owners ? owners[i.pack.row]
                          : i.pack.row,
        at = sample * n_groups + group;
    return GradientSums<A>{{dy[i] * normalized(x[i], mean[at], rstd[at]), dy[i]}};
  });
  if (!channel.is_leader()) return;
  A* first = sums + channel.sequence * 2 * per_row + channel.j;
  first[0] = total[0], first[per_row] = total[1];
}

// dX alone, for streamed slices. Each sequence's `channel_sums`, unless null, spare it a pass over dY and X.
template <class Slice, class T, class A = Wide<T>>
__global__ void __launch_bounds__(Slice::THREADS)
    backprop_groups(T* dX, const A* channel_sums, const T* dY, const T* X, const A* G, const A* mean,
                    const A* rstd, i64 spatial, SLICING) {
  Slice slice(SLICED);
  auto dy = slice.read(dY);
  auto x = slice.read_other(X);
  auto gain = slice.read_channels(G, A(1), spatial);
  A centre = slice.has_work() ? mean[slice.index] : 0, scale = slice.has_work() ? rstd[slice.index] : 0;
  auto h = [&](const auto& i) { return normalized(x[i], centre, scale); };
  auto q = [&](const auto& i) { return dy[i] * gain[i]; };

  GradientSums<A> total = {};
  if (channel_sums) {
    i64 per_group = run / spatial, channels = per_row * per_group;
    const A* sums = channel_sums + slice.sequence * 2 * channels;
    total = slice.reduce_range(slice.has_work() ? per_group : 0, total, AddSums(), [&](i64 k) {
      i64 channel = slice.j * per_group + k;
      A weight = G ? G[channel] : 1;
      return GradientSums<A>{{weight * sums[channel], weight * sums[channels + channel]}};
    });
  } else {
    total =
        slice.reduce(total, AddSums(), [&](const auto& i) { return GradientSums<A>{{q(i) * h(i), q(i)}}; });
  }
  A share = 1 / A(at_least(slice.size(), 1ll)), mean_qh = share * total[0], mean_q = share * total[1];
  slice.write(dX, [&](const auto& i) { return scale * (q(i) - mean_q - h(i) * mean_qh); });
}
