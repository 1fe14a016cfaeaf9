// A windowed matrix (rows, 2 * window + 1, width) holds each row between its neighbours, with zeros past the
// ends. Kernels that write or read it directly spare the encoder a seq2col pass per block.
#pragma once
#include "common.cuh"

struct Windows {
  i64 rows, width, window;
  DEVICE i64 at(i64 row, i64 slot, i64 column) const {
    return (row * (2 * window + 1) + slot) * width + column;
  }
  DEVICE bool has(i64 row) const { return u64(row) < u64(rows); }

  // Puts a row's values in every window that sees them.
  template <int V>
  DEVICE void put(float* Y, i64 row, i64 column, Pack<float, V> values) const {
    for (i64 slot = 0; slot <= 2 * window; slot++) {
      if (has(row + window - slot)) store<V>(Y + at(row + window - slot, slot, column), values);
      if (!has(row - window + slot)) store<V>(Y + at(row, slot, column), {});
    }
  }

  // The gradient of `put`, plus the row of `plain` (rows, width). Either array may be null.
  template <int V>
  DEVICE Pack<float, V> total(const float* windowed, const float* plain, i64 row, i64 column) const {
    Pack<float, V> sum = plain ? load<V>(plain + row * width + column) : Pack<float, V>{};
    if (!windowed) return sum;
#pragma unroll 3
    for (i64 slot = 0; slot <= 2 * window; slot++)
      if (has(row + window - slot)) sum += load<V>(windowed + at(row + window - slot, slot, column));
    return sum;
  }
};
