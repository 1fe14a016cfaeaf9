// What layers of dense rows need beside their matrix products.
#include "column_sums.cuh"
#include "dropout.cuh"
#include "elementwise.cuh"

__global__ void add_arrays(float* Y, const float* first, const float* second, i64 size) {
  map_elements(Y, size, [](float a, float b) { return a + b; }, first, second);
}

// A thread takes four values.
__global__ void drop_out(float* Y, const float* X, i64 size, i64 seed, i64 cutoff, double scale) {
  i64 first = thread_index() * 4;
  Pack<float, 4> values = Dropout{seed, cutoff, float(scale)}.mask<4>(first);
  if (first + 4 <= size) {
    values *= load<4>(X + first);
    store<4>(Y + first, values);
  } else {
    unrolled<4>([&](int v) {
      if (first + v < size) Y[first + v] = values[v] * X[first + v];
    });
  }
}

template <int V>
__global__ void add_bias(float* Y, const float* bias, i64 rows, i64 width) {
  i64 row = thread_row();
  if (row >= rows) return;
  for_thread_columns<V>(width, [&](i64 column) {
    Pack<float, V> y = load<V>(Y + row * width + column);
    y += load<V>(bias + column);
    store<V>(Y + row * width + column, y);
  });
}

// X (rows, width) becomes some of the columns of Y.
__global__ void place_columns(float* Y, const float* X, i64 rows, i64 width, i64 y_width, i64 first_column) {
  i64 row = thread_row();
  if (row >= rows) return;
  for_thread_columns<1>(
      width, [&](i64 column) { Y[row * y_width + first_column + column] = X[row * width + column]; });
}

template <int ACROSS, int DOWN>
__global__ void __launch_bounds__(ACROSS* DOWN)
    add_column_sums(float* first, float* second, float* third, const float* X, i64 rows, i64 width, i64 run) {
  ColumnSums{first, second, third, X, rows, width, run}.add<ACROSS, DOWN>(blockIdx.x);
}
