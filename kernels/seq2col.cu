// Windows over rows: Y (rows, 2 * window + 1, width) holds each row of X (rows, width) between its
// neighbours, with zeros for those outside its sequence. Null `offsets` or `owners` mean one sequence.
#include "tiles.cuh"

// Some packs of a tile, from `begin` up to `end`.
struct alignas(8) Run {
  int begin, end;
};

// A row of Y is one run of X, less what lies outside the sequence. A block takes a tile of Y.
template <class T, int V, int PACKS>
__global__ void __launch_bounds__(TILE_THREADS, TILES_AT_ONCE)
    seq2col(T* Y, const T* X, const i64* offsets, i64 n_sequences, i64 rows, i64 width, i64 window) {
  i64 slot_packs = u64(width) / V, side = window * slot_packs;
  Tile<V, PACKS> tile(rows, slot_packs + 2 * side);
  // These loads come first, so that they arrive during the search.
  Pack<T, V> packs[PACKS];
  unrolled<PACKS>([&](int k) {
    i64 first = tile.first_pack - (2 * tile.first_row + 1) * side;
    u64 at = first + tile.pack(k) - tile.row(tile.pack(k)) * (2 * side);
    packs[k] = load_raw<V>(X + (at < u64(rows * slot_packs) ? at : 0) * V);
  });
  const Run* in_sequence = tile.describe_rows(offsets, n_sequences, [&](TileRow row) {
    i64 begin = row.start + side - row.position * slot_packs, end = begin + row.length * slot_packs;
    return Run{int(clamp(begin, 0ll, i64(tile.size))), int(clamp(end, 0ll, i64(tile.size)))};
  });
  unrolled<PACKS>([&](int k) {
    Run run = in_sequence[tile.row(tile.pack(k))];
    if (tile.pack(k) < run.begin || tile.pack(k) >= run.end) packs[k] = {};
  });
  tile.write(Y, packs);
}

// A thread takes V columns of one row, and gathers from the windows that the row appears in.
// Three slots load before any is used, which covers the usual window in one trip to memory.
template <class T, int V>
__global__ void backprop_seq2col(T* dX, const T* dY, const i32* owners, i64 rows, i64 width, i64 window) {
  using Values = Pack<Wide<T>, V>;
  constexpr int IN_FLIGHT = 3;
  i64 row = thread_row(), slots = 2 * window + 1;
  if (row >= rows) return;
  for_thread_columns<V>(width, [&](i64 column) {
    i32 own = owners ? owners[row] : 0;
    Values sum = {};
    for (i64 first = 0; first < slots; first += IN_FLIGHT) {
      Values terms[IN_FLIGHT];
      i32 owner[IN_FLIGHT];
      unrolled<IN_FLIGHT>([&](int i) {
        i64 slot = at_most(first + i, 2 * window), neighbour = clamp(row + slot - window, 0ll, rows - 1);
        terms[i] = load<V>(dY + (neighbour * slots + 2 * window - slot) * width + column);
        owner[i] = owners ? owners[neighbour] : 0;
      });
      unrolled<IN_FLIGHT>([&](int i) {
        bool in_sequence = u64(row + first + i - window) < u64(rows) && owner[i] == own;
        if (first + i < slots) sum += in_sequence ? terms[i] : Values{};
      });
    }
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
