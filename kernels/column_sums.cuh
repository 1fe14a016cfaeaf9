// The gradients of biases and gains, which are sums down the columns of a matrix.
#pragma once
#include "common.cuh"

// The sums of the columns of X (rows, width) go to up to three gradients: `run` columns each to `first` and
// `second`, and the rest to `third`. Null ones are skipped.
struct ColumnSums {
  float *first, *second, *third;
  const float* X;
  i64 rows, width, run;

  // A whole block adds up one group of ACROSS columns, and its threads take DOWN shares of the rows.
  template <int ACROSS, int DOWN>
  DEVICE void add(i64 group) const {
    __shared__ float shares[DOWN][ACROSS];
    int across = threadIdx.x % ACROSS, down = threadIdx.x / ACROSS;
    i64 column = group * ACROSS + across;
    float sum = 0;
    if (column < width) {
#pragma unroll 8
      for (i64 row = down; row < rows; row += DOWN) sum += X[row * width + column];
    }
    shares[down][across] = sum;
    __syncthreads();
    float* target = column < run ? first : column < 2 * run ? second : third;
    if (down > 0 || column >= width || !target) return;
    for (int y = 1; y < DOWN; y++) sum += shares[y][across];
    target[column < 2 * run ? column % run : column - 2 * run] += sum;
  }
};
