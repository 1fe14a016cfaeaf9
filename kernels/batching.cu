// Copies a list of arrays into one, in a single launch, with zeros wherever no array reaches.
// Values move as V units of U, the widest that every array's address and strides allow.
#include "sequences.cuh"

// One array of the list. Strides are in bytes, and column_stride is the step from one pack to the next.
struct Source {
  i64 address, rows, row_stride, column_stride;
};

template <class U, int V>
DEVICE void copy_row(U* to, Source source, i64 row, i64 width) {
  for_thread_columns<V>(width, [&](i64 column) {
    Pack<U, V> values = {};
    if (row >= 0 && row < source.rows)
      values = load_raw<V>(reinterpret_cast<const U*>(source.address + row * source.row_stride +
                                                      column / V * source.column_stride));
    store_raw<V>(to + column, values);
  });
}

// Y is (n_sources, steps, width), or (steps, n_sources, width) if STEPS_FIRST.
template <class U, int V, bool STEPS_FIRST>
__global__ void pad(U* Y, const Source* sources, i64 n_sources, i64 steps, i64 width) {
  i64 row = thread_row(), inner = STEPS_FIRST ? n_sources : steps, major = row / inner, minor = row % inner;
  if (row >= n_sources * steps) return;
  copy_row<U, V>(Y + row * width, sources[STEPS_FIRST ? minor : major], STEPS_FIRST ? major : minor, width);
}

// Y is (rows, width), and source s begins at row starts[s].
template <class U, int V>
__global__ void flatten(U* Y, const Source* sources, const i64* starts, i64 n_sources, i64 rows, i64 width) {
  i64 row = thread_row();
  if (row >= rows) return;
  i64 s = sequence_of(row, starts, n_sources);
  copy_row<U, V>(Y + row * width, sources[s], row - starts[s], width);
}
