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
