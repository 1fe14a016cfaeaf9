// The optimizer's ops, on flat arrays of `size` values.
#include "elementwise.cuh"
#include "team.cuh"
#include "updates.cuh"

// Also clears the gradient. One thread per pack.
template <class T, int V>
__global__ void adam(T* weights, T* gradient, T* mom1, T* mom2, i64 size, double rate1, double rate2,
                     double eps, double learn_rate, double mod_rate) {
  using A = Wide<T>;
  i64 at = thread_index() * V;
  if (at >= size) return;
  Adam<A> rule{A(rate1), A(rate2), A(eps), A(learn_rate), A(mod_rate)};
  auto w = load<V>(weights + at), g = load<V>(gradient + at), m = load<V>(mom1 + at), s = load<V>(mom2 + at);
  unrolled<V>([&](int v) { rule.step(w[v], g[v], m[v], s[v]); });
  store<V>(weights + at, w), store<V>(mom1 + at, m), store<V>(mom2 + at, s), store<V>(gradient + at, {});
}

// The same for views of matrices of this width. One thread per value.
template <class T>
__global__ void adam_on_views(i64 size, i64 width, T* weights, i64 w_row, i64 w_column, T* gradient,
                              i64 g_row, i64 g_column, T* mom1, i64 m_row, i64 m_column, T* mom2, i64 s_row,
                              i64 s_column, double rate1, double rate2, double eps, double learn_rate,
                              double mod_rate) {
  using A = Wide<T>;
  i64 i = thread_index(), row = u64(i) / u64(width), column = i - row * width;
  if (i >= size) return;
  T* places[] = {
      &View<T>{weights, w_row, w_column}.at(row, column), &View<T>{gradient, g_row, g_column}.at(row, column),
      &View<T>{mom1, m_row, m_column}.at(row, column), &View<T>{mom2, s_row, s_column}.at(row, column)};
  A w = widen(*places[0]), g = widen(*places[1]), m = widen(*places[2]), s = widen(*places[3]);
  Adam<A>{A(rate1), A(rate2), A(eps), A(learn_rate), A(mod_rate)}.step(w, g, m, s);
  *places[0] = narrow<T>(w), *places[2] = narrow<T>(m), *places[3] = narrow<T>(s), *places[1] = narrow<T>(0);
}

// The inputs are dense if `width` is 0, and otherwise views.
template <class T>
__global__ void update_averages(T* out, i64 size, i64 width, const T* averages, i64 a_row, i64 a_column,
                                const T* weights, i64 w_row, i64 w_column, double rate) {
  using A = Wide<T>;
  auto move = [&](A average, A weight) { return moved_average(average, weight, A(rate)); };
  if (width == 0) return map_elements(out, size, move, averages, weights);
  map_views(out, size, width, move, View<const T>{averages, a_row, a_column},
            View<const T>{weights, w_row, w_column});
}

// A double holds the square of any float. Doubles are also summed shrunk by this, in case theirs overflow.
constexpr double SHRINK = 0x1p-600;

// squares[block] = the sums of the squares that the block strides over, plain and shrunk.
template <class T, int V, int THREADS>
__global__ void sum_squares(double* squares, const T* X, i64 size) {
  double plain = 0, shrunk = 0;
#pragma unroll 4
  for (i64 at = thread_index() * V; at < size; at += i64(gridDim.x) * THREADS * V) {
    auto x = load<V>(X + at);
    unrolled<V>([&](int v) {
      plain += double(x[v]) * x[v];
      if (sizeof(T) == 8) shrunk += (x[v] * SHRINK) * (x[v] * SHRINK);
    });
  }
  plain = team_reduce<THREADS>(plain, Plus()), shrunk = team_reduce<THREADS>(shrunk, Plus());
  if (threadIdx.x == 0) store<2>(squares + 2 * blockIdx.x, {plain, shrunk});
}

// Runs on the same grid. Every block adds up the same sums in the same order, so all scale alike.
template <class T, int V, int THREADS>
__global__ void clip_gradient(T* X, const double* squares, i64 size, double threshold) {
  Pack<double, 2> sums = {};
  for (u32 block = threadIdx.x; block < gridDim.x; block += THREADS) sums += load<2>(squares + 2 * block);
  double plain = team_reduce<THREADS>(sums[0], Plus()), shrunk = team_reduce<THREADS>(sums[1], Plus());
  double unit = sizeof(T) == 8 && plain == infinity<double>() ? SHRINK : 1,
         norm = sqrt(unit == 1 ? plain : shrunk);
  if (norm <= threshold * unit) return;
  double scale = threshold / norm;
#pragma unroll 4
  for (i64 at = thread_index() * V; at < size; at += i64(gridDim.x) * THREADS * V) {
    auto x = load<V>(X + at);
    unrolled<V>([&](int v) { x[v] = Wide<T>(x[v] * unit * scale); });
    store<V>(X + at, x);
  }
}
