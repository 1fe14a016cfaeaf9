// Copies a list of arrays into one, with zeros wherever no array reaches. Values move as V units of U.
#include "sequences.cuh"

// Words that travel with the launch, which takes the host less time than an upload.
#ifdef __CUDA_ARCH__
struct Table {
  i64 words[500];  // TABLE_WORDS in device/base.py
};
#else
// The emulator passes each parameter as one word.
struct Table {
  const i64* words;
};
#define __grid_constant__
#endif

// One row of an array of the list, or a row of zeros if the address is 0. The step is in bytes, unit to unit.
// Alignment is judged here, where it costs next to nothing, and not for each array on the host.
template <class U, int V>
struct Row {
  i64 address, step;
  DEVICE Pack<U, V> read(i64 column) const {
    i64 first = address + column * step;
    if (!address) return {};
    if (step == sizeof(U) && u64(first) % sizeof(Pack<U, V>) == 0) return load_raw<V>((const U*)first);
    Pack<U, V> units;
    if (u64(first | step) % sizeof(U) == 0)
      unrolled<V>([&](int v) { units[v] = *(const U*)(first + v * step); });
    else
      unrolled<V>([&](int v) { units[v] = read_bytes((const u8*)(first + v * step)); });
    return units;
  }
  static DEVICE U read_bytes(const u8* bytes) {
    U unit = 0;
#pragma unroll 1
    for (int i = 0; i < sizeof(U); i++) unit |= U(bytes[i]) << 8 * i;
    return unit;
  }
};

// Part of the list, as ops/support/array_lists.py describes it. The table has n addresses, then the n + 1
// rows at which the arrays would start and the last end if they were joined with `gap` rows before each.
// If any of them is strided, each one's steps from row to row and from unit to unit follow, in bytes.
template <class U, int V>
struct Sources {
  const i64* table;
  i64 n, is_strided, width, gap;
  DEVICE const i64* starts() const { return table + n; }
  DEVICE Row<U, V> row(i64 s, i64 index) const {
    const i64* strides = table + 2 * n + 1 + 2 * s;
    i64 address = table[s] + index * (is_strided ? strides[0] : width * i64(sizeof(U)));
    bool exists = index >= 0 && index < starts()[s + 1] - starts()[s] - gap;
    return {exists ? address : 0, is_strided ? strides[1] : i64(sizeof(U))};
  }
};

// Y is (n_all, steps, width), or (steps, n_all, width) if STEPS_FIRST. The sources start at number `first`.
template <class U, int V, bool STEPS_FIRST>
__global__ void pad(U* Y, i64 width, i64 steps, i64 first, i64 n_all, i64 n_sources, i64 is_strided,
                    const __grid_constant__ Table table) {
  i64 place = thread_row(), inner = STEPS_FIRST ? n_sources : steps, major = place / inner;
  if (place >= n_sources * steps) return;
  i64 minor = place % inner, row = STEPS_FIRST ? major * n_all + first + minor : first * steps + place;
  Sources<U, V> sources = {table.words, n_sources, is_strided, width, 0};
  Row<U, V> from = sources.row(STEPS_FIRST ? minor : major, STEPS_FIRST ? major : minor);
  for_thread_columns<V>(width,
                        [&](i64 column) { store_raw<V>(Y + row * width + column, from.read(column)); });
}

// Fills the rows of Y from the gap before the first source to the gap after the last. A thread takes ROWS
// rows, a block's height apart. Their loads go out together, and in a long array one search serves them all:
// otherwise narrow rows would take longer to find than to copy.
template <class U, int V, int ROWS>
__global__ void flatten(U* Y, i64 width, i64 gap, i64 n_sources, i64 is_strided,
                        const __grid_constant__ Table table) {
  Sources<U, V> sources = {table.words, n_sources, is_strided, width, gap};
  const i64* starts = sources.starts();
  i64 top = starts[0] - gap + i64(blockIdx.x) * ROWS * blockDim.y + threadIdx.y, s = 0;
  auto row_of = [&](int k) { return top + k * blockDim.y; };
  Row<U, V> from[ROWS];
  unrolled<ROWS>([&](int k) {
    if (row_of(k) >= starts[s + 1]) s = sequence_of(row_of(k), starts, n_sources);
    from[k] = sources.row(s, row_of(k) - starts[s]);
  });
  for_thread_columns<V>(width, [&](i64 column) {
    Pack<U, V> values[ROWS];
    unrolled<ROWS>([&](int k) { values[k] = from[k].read(column); });
    unrolled<ROWS>([&](int k) {
      if (row_of(k) < starts[n_sources]) store_raw<V>(Y + row_of(k) * width + column, values[k]);
    });
  });
}
