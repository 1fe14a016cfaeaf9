// The row work of parametric attention. Matrices are (rows, width), and each row has a weight and a score.
#include "streamed.cuh"

// dots[row] = the sum of X * dY along the row (see slices.cuh).
template <class Slice>
__global__ void __launch_bounds__(Slice::THREADS)
    row_dots(float* dots, const float* X, const float* dY, SLICING) {
  for (Slice slice(SLICED); slice.block_has_work(); slice.next()) {
    auto x = slice.read(X);
    auto dy = slice.read_other(dY);
    float dot = sum<float>(slice, [&](auto i) { return x[i] * dy[i]; });
    if (slice.is_leader()) dots[slice.index] = dot;
  }
}

// Turns each sequence's scores, clipped to +-limit, into weights that sum to one. A warp takes a sequence.
// The limit is low enough that no exponential overflows.
__global__ void softmax_of_short_sequences(float* scores, const i64* offsets, i64 n_sequences, double limit) {
  i64 sequence = thread_index() / WARP;
  if (sequence >= n_sequences) return;
  i64 first = offsets[sequence] + threadIdx.x % WARP, end = offsets[sequence + 1];
  auto weight = [&](i64 row) { return fast_exp(clamp(scores[row], float(-limit), float(limit))); };
  float total = 0;
  for (i64 row = first; row < end; row += WARP) total += weight(row);
  total = team_reduce<WARP>(total, Plus());
  for (i64 row = first; row < end; row += WARP) scores[row] = weight(row) / total;
}

// Y = X * weights, plus scores * Q unless Q is null.
template <int V>
__global__ void weigh_rows(float* Y, const float* X, const float* weights, const float* scores,
                           const float* Q, i64 rows, i64 width) {
  i64 row = thread_row();
  if (row >= rows) return;
  for_thread_columns<V>(width, [&](i64 column) {
    Pack<float, V> values = load<V>(X + row * width + column);
    Pack<float, V> query = Q ? load<V>(Q + column) : Pack<float, V>{};
    float weight = weights[row], score = Q ? scores[row] : 0;
    unrolled<V>([&](int v) { values[v] = values[v] * weight + score * query[v]; });
    store<V>(Y + row * width + column, values);
  });
}
