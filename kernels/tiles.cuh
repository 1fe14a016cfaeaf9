// For kernels that mostly write, into a matrix whose rows belong to sequences.
//
// The matrix is cut into equal tiles in address order, one to a block. Whatever the width and the lengths,
// every block then has the same work, and every store fills whole cache lines. A thread takes PACKS packs of
// its tile, a block's width apart. `tile_launch` in ops/support/sequences.py sizes the grid.
#pragma once
#include "sequences.cuh"

constexpr int TILE_THREADS = 128;
// With this many blocks on a multiprocessor, there are registers for all of a thread's loads at once.
constexpr int TILES_AT_ONCE = 8;

struct TileRow {
  i64 start;                       // in packs from the tile's start, so the first row's may be negative
  i64 sequence, position, length;  // the row is number `position` of the sequence's `length`
};

// A row must have at least PACKS packs of V values, so that a tile has no more rows than threads.
// 64-bit arithmetic for each pack would make these kernels compute-bound, so it is done once for each row.
template <int V, int PACKS>
struct Tile {
  static constexpr int FULL = TILE_THREADS * PACKS, FRACTION_BITS = 23;
  static_assert(2 * FULL * FULL <= 1 << FRACTION_BITS, "`row` would not be exact");
  i64 rows, row_packs, first_pack, first_row;
  int size;

  DEVICE Tile(i64 rows, i64 row_packs)
      : rows(rows),
        row_packs(row_packs),
        first_pack(i64(blockIdx.x) * FULL),
        first_row(u64(first_pack) / u64(row_packs)),
        size(int(at_most(rows * row_packs - first_pack, i64(FULL)))) {}

  // This thread's pack number k. Past the matrix's end it is the last pack, so that loads need no branch.
  DEVICE int pack(int k) const { return at_most(k * TILE_THREADS + int(threadIdx.x), size - 1); }

  // The row of a pack, counted from the tile's first. It divides by multiplying, and treats a row that is
  // longer than a tile as if it were just as long.
  DEVICE u32 row(int pack) const {
    u32 divisor = u32(at_most(row_packs, i64(FULL))), inverse = ((1 << FRACTION_BITS) - 1) / divisor + 1;
    u32 in_first_row = u32(at_most((first_row + 1) * row_packs - first_pack, i64(FULL)));
    return (pack + divisor - in_first_row) * inverse >> FRACTION_BITS;
  }

  // Gives describe(TileRow) for each of the tile's rows. The whole block must call it.
  // Null offsets mean one sequence.
  template <class Describe>
  DEVICE auto describe_rows(const i64* offsets, i64 n_sequences, Describe describe) const {
    __shared__ decltype(describe(TileRow())) described[TILE_THREADS];
    if (threadIdx.x / WARP <= row(size - 1) / WARP) {
      i64 own = first_row + threadIdx.x, sequence = offsets ? sequence_of_lane(own, offsets, n_sequences) : 0;
      i64 begin = offsets ? offsets[sequence] : 0, end = offsets ? offsets[sequence + 1] : rows;
      described[threadIdx.x] =
          describe(TileRow{own * row_packs - first_pack, sequence, own - begin, end - begin});
    }
    __syncthreads();
    return described;
  }

  template <class T>
  DEVICE void write(T* matrix, const Pack<T, V> (&packs)[PACKS]) const {
    T* first = matrix + (first_pack + threadIdx.x) * V;
    unrolled<PACKS>([&](int k) {
      if (k * TILE_THREADS + int(threadIdx.x) < size)
        store_output<V>(first + k * TILE_THREADS * V, packs[k], rows * row_packs * V);
    });
  }
};
