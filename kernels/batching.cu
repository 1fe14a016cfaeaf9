// Copies a list of arrays into one, in a single launch, with zeros wherever no array reaches.
// Values move as V units of U, the widest that every array's address and strides allow.
#include "sequences.cuh"

// One row of an array of the list, or a row of zeros if the address is 0. The step is in bytes, pack to pack.
template <class U, int V>
struct Row {
  i64 address, step;
  DEVICE Pack<U, V> read(i64 column) const {
    return address ? load_raw<V>(reinterpret_cast<const U*>(address + column / V * step)) : Pack<U, V>{};
  }
};

// The list, as ops/support/array_lists.py describes it. The table has n addresses, then the n + 1 rows at
// which the arrays would start and the last end if they were joined with `gap` rows before each. If any of
// them is strided, each one's row stride and pack step follow, in bytes.
template <class U, int V>
struct Sources {
  const i64* table;
  i64 n, is_strided, width, gap;
  DEVICE const i64* starts() const { return table + n; }
  DEVICE Row<U, V> row(i64 s, i64 index) const {
    const i64* strides = table + 2 * n + 1 + 2 * s;
    i64 address = table[s] + index * (is_strided ? strides[0] : width * i64(sizeof(U)));
    bool exists = index >= 0 && index < starts()[s + 1] - starts()[s] - gap;
    return {exists ? address : 0, is_strided ? strides[1] : i64(sizeof(U)) * V};
  }
};

// Y is (n_sources, steps, width), or (steps, n_sources, width) if STEPS_FIRST.
template <class U, int V, bool STEPS_FIRST>
__global__ void pad(U* Y, const i64* table, i64 n_sources, i64 is_strided, i64 width, i64 steps) {
  i64 row = thread_row(), inner = STEPS_FIRST ? n_sources : steps, major = row / inner, minor = row % inner;
  if (row >= n_sources * steps) return;
  Sources<U, V> sources = {table, n_sources, is_strided, width, 0};
  Row<U, V> from = sources.row(STEPS_FIRST ? minor : major, STEPS_FIRST ? major : minor);
  for_thread_columns<V>(width,
                        [&](i64 column) { store_raw<V>(Y + row * width + column, from.read(column)); });
}

// Y is (rows, width). A thread takes ROWS rows, a block's height apart. Their loads go out together, and in a
// long array one search serves them all: otherwise narrow rows would take longer to find than to copy.
template <class U, int V, int ROWS>
__global__ void flatten(U* Y, const i64* table, i64 n_sources, i64 is_strided, i64 width, i64 rows, i64 gap) {
  Sources<U, V> sources = {table, n_sources, is_strided, width, gap};
  const i64* starts = sources.starts();
  auto row_of = [&](int k) { return (i64(blockIdx.x) * ROWS + k) * blockDim.y + threadIdx.y; };
  Row<U, V> from[ROWS];
  i64 s = 0;
  unrolled<ROWS>([&](int k) {
    if (row_of(k) >= starts[s + 1]) s = sequence_of(row_of(k), starts, n_sources);
    from[k] = sources.row(s, row_of(k) - starts[s]);
  });
  for_thread_columns<V>(width, [&](i64 column) {
    Pack<U, V> values[ROWS];
    unrolled<ROWS>([&](int k) { values[k] = from[k].read(column); });
    unrolled<ROWS>([&](int k) {
      if (row_of(k) < rows) store_raw<V>(Y + row_of(k) * width + column, values[k]);
    });
  });
}
