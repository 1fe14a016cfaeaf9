// Windows over rows: Y (rows, 2 * window + 1, width) holds each row of X (rows, width) between its
// neighbours, with zeros for those outside its sequence. Null `owners` means one sequence.
// A thread takes V columns of one row, for the whole window, except in `seq2col_wide`.
#include "common.cuh"

// Calls use(slot, values) for each slot of the row's window, with read(neighbour, slot) or zeros.
// Three slots load before any is used, which covers the usual window in one trip to memory.
template <class Values, class Read, class Use>
DEVICE void for_window(i64 row, i64 rows, i64 window, const i32* owners, Read read, Use use) {
  constexpr int IN_FLIGHT = 3;
  i32 own = owners ? owners[row] : 0;
  for (i64 first = 0; first <= 2 * window; first += IN_FLIGHT) {
    Values values[IN_FLIGHT];
    i32 owner[IN_FLIGHT];
    unrolled<IN_FLIGHT>([&](int i) {
      i64 slot = at_most(first + i, 2 * window), neighbour = clamp(row + slot - window, 0ll, rows - 1);
      values[i] = read(neighbour, slot);
      owner[i] = owners ? owners[neighbour] : 0;
    });
    unrolled<IN_FLIGHT>([&](int i) {
      bool in_sequence = u64(row + first + i - window) < u64(rows) && owner[i] == own;
      if (first + i <= 2 * window) use(first + i, in_sequence ? values[i] : Values{});
    });
  }
}

template <class T, int V>
__global__ void seq2col(T* Y, const T* X, const i32* owners, i64 rows, i64 width, i64 window) {
  i64 row = thread_row(), slots = 2 * window + 1;
  if (row >= rows) return;
  for_thread_columns<V>(width, [&](i64 column) {
    for_window<Pack<T, V>>(
        row, rows, window, owners,
        [&](i64 neighbour, i64) { return load_raw<V>(X + neighbour * width + column); },
        [&](i64 slot, Pack<T, V> values) {
          store_raw<V>(Y + (row * slots + slot) * width + column, values);
        });
  });
}

// Each row gathers from the windows that it appears in, so no two threads write to one place.
template <class T, int V>
__global__ void backprop_seq2col(T* dX, const T* dY, const i32* owners, i64 rows, i64 width, i64 window) {
  using Values = Pack<Wide<T>, V>;
  i64 row = thread_row(), slots = 2 * window + 1;
  if (row >= rows) return;
  for_thread_columns<V>(width, [&](i64 column) {
    Values sum = {};
    for_window<Values>(
        row, rows, window, owners,
        [&](i64 neighbour, i64 slot) {
          return load<V>(dY + (neighbour * slots + 2 * window - slot) * width + column);
        },
        [&](i64, Values term) { sum += term; });
    store<V>(dX + row * width + column, sum);
  });
}

// The rows, from `begin` up to `end`, that are both in a row's window and in its sequence.
struct Neighbours {
  i64 begin, end;
};

DEVICE Neighbours neighbours_of(i64 row, i64 rows, i64 window, const i32* owners, const i64* offsets) {
  i64 start = owners ? offsets[owners[row]] : 0, stop = owners ? offsets[owners[row] + 1] : rows;
  return {at_least(row - window, start), at_most(row + window + 1, stop)};
}

// A wide window is one run of X, so threads take V values of it each, and share it as they would a wide row.
// Only the slots within `reach` of the middle are written.
template <class T, int V>
__global__ void seq2col_wide(T* Y, const T* X, const i32* owners, const i64* offsets, i64 rows, i64 width,
                             i64 window, i64 reach) {
  i64 row = thread_row();
  if (row >= rows) return;
  Neighbours neighbours = neighbours_of(row, rows, window, owners, offsets);
  T* run = Y + (row * (2 * window + 1) + window - reach) * width;
  for_thread_columns<V>((2 * reach + 1) * width, [&](i64 column) {
    i64 at = (row - reach) * width + column;
    bool in_sequence = at >= neighbours.begin * width && at < neighbours.end * width;
    store_raw<V>(run + column, in_sequence ? load_raw<V>(X + at) : Pack<T, V>{});
  });
}

// Most of a wide window may lie outside the sequence, so a row visits only the neighbours that it has.
template <class T, int V>
__global__ void backprop_seq2col_wide(T* __restrict__ dX, const T* __restrict__ dY, const i32* owners,
                                      const i64* offsets, i64 rows, i64 width, i64 window) {
  i64 row = thread_row(), slots = 2 * window + 1;
  if (row >= rows) return;
  Neighbours neighbours = neighbours_of(row, rows, window, owners, offsets);
  for_thread_columns<V>(width, [&](i64 column) {
    Pack<Wide<T>, V> sum = {};
#pragma unroll 8
    for (i64 neighbour = neighbours.begin; neighbour < neighbours.end; neighbour++)
      sum += load<V>(dY + (neighbour * slots + window + row - neighbour) * width + column);
    store<V>(dX + row * width + column, sum);
  });
}
