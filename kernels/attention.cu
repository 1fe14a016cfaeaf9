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

// Attention and the sum behind it, for training on rows that are their own keys. A block takes a sequence of
// up to LONGEST rows: first a warp for each row, and then a thread for each column.

// dots[row] = X[row] . vector, for the whole block to read.
template <int THREADS>
DEVICE void dots_with(float* dots, const float* X, const float* vector, int length, i64 width) {
  for (int row = threadIdx.x / WARP; row < length; row += THREADS / WARP) {
    float dot = 0;
    for (i64 column = threadIdx.x % WARP; column < width; column += WARP)
      dot += X[row * width + column] * vector[column];
    dot = team_reduce<WARP>(dot, Plus());
    if (threadIdx.x % WARP == 0) dots[row] = dot;
  }
  __syncthreads();
}

// Y (sequences, width) gets each sequence's weighted sum. Scores are clipped to +-limit.
template <int THREADS, int LONGEST>
__global__ void __launch_bounds__(THREADS)
    attend_and_sum(float* Y, float* weights, const float* __restrict__ X, const float* Q, const i64* offsets,
                   i64 width, double limit) {
  __shared__ float own[LONGEST];
  i64 first = offsets[blockIdx.x];
  int length = offsets[blockIdx.x + 1] - first;
  const float* rows = X + first * width;
  dots_with<THREADS>(own, rows, Q, length, width);
  float total = 0;
  for (int row = threadIdx.x; row < length; row += THREADS)
    total += own[row] = fast_exp(clamp(own[row], float(-limit), float(limit)));
  total = team_reduce<THREADS>(total, Plus());
  for (int row = threadIdx.x; row < length; row += THREADS) weights[first + row] = own[row] /= total;
  __syncthreads();
  for (i64 column = threadIdx.x; column < width; column += THREADS) {
    float weighted = 0;
#pragma unroll 8
    for (int row = 0; row < length; row++) weighted += own[row] * rows[row * width + column];
    Y[blockIdx.x * width + column] = weighted;
  }
}

// dQ_terms (sequences, width) gets each sequence's share of the gradient of Q.
template <int THREADS, int LONGEST>
__global__ void __launch_bounds__(THREADS)
    backprop_attend_and_sum(float* __restrict__ dX, float* dQ_terms, const float* dY,
                            const float* __restrict__ weights, const float* __restrict__ X, const float* Q,
                            const i64* offsets, i64 width) {
  __shared__ float d_scores[LONGEST];
  i64 first = offsets[blockIdx.x];
  int length = offsets[blockIdx.x + 1] - first;
  const float *rows = X + first * width, *own = weights + first, *d_sum = dY + blockIdx.x * width;
  dots_with<THREADS>(d_scores, rows, d_sum, length, width);
  float expected = 0;
  for (int row = threadIdx.x; row < length; row += THREADS) expected += own[row] * d_scores[row];
  expected = team_reduce<THREADS>(expected, Plus());
  for (int row = threadIdx.x; row < length; row += THREADS)
    d_scores[row] = own[row] * (d_scores[row] - expected);
  __syncthreads();
  for (i64 column = threadIdx.x; column < width; column += THREADS) {
    float dy = d_sum[column], query = Q[column], d_query = 0;
#pragma unroll 8
    for (int row = 0; row < length; row++) {
      d_query += d_scores[row] * rows[row * width + column];
      dX[(first + row) * width + column] = own[row] * dy + d_scores[row] * query;
    }
    dQ_terms[blockIdx.x * width + column] = d_query;
  }
}
