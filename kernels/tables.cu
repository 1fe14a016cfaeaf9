// Reading and updating rows of a table (table_rows, width) by id. A thread takes V columns.
#include "elementwise.cuh"

// Y[row] = the sum of the table's rows ids[row, 0] ... ids[row, n_ids - 1]. If V is 1, the table may be a
// view.
template <class T, int V, class I>
__global__ void gather_add(T* Y, Report* report, const T* __restrict__ first_value, i64 row_bytes,
                           i64 column_bytes, const I* __restrict__ ids, i64 rows, i64 n_ids, i64 table_rows,
                           i64 width) {
  // HashEmbed has four ids per row.
  constexpr int IN_FLIGHT = 4;
  i64 row = thread_row();
  if (row >= rows) return;
  View<const T> table{first_value, row_bytes, column_bytes};
  for_thread_columns<V>(width, [&](i64 column) {
    Pack<Wide<T>, V> sum = {};
    for (i64 first = 0; first < n_ids; first += IN_FLIGHT) {
      i64 id[IN_FLIGHT];
      Pack<Wide<T>, V> terms[IN_FLIGHT] = {};
      unrolled<IN_FLIGHT>([&](int i) { id[i] = i64(ids[row * n_ids + at_most(first + i, n_ids - 1)]); });
      unrolled<IN_FLIGHT>([&](int i) {
        if (first + i < n_ids && u64(id[i]) < u64(table_rows)) terms[i] = load<V>(&table.at(id[i], column));
      });
      unrolled<IN_FLIGHT>([&](int i) {
        if (u64(id[i]) >= u64(table_rows)) report->reject(id[i]);
        sum += terms[i];
      });
    }
    store<V>(Y + row * width + column, sum);
  });
}

// keys = ids, with the negative ones counted from the table's end. One thread per id.
template <class Key, class I>
__global__ void wrap_ids(Key* keys, Report* report, const I* ids, i64 n, i64 table_rows) {
  i64 i = thread_index();
  if (i >= n) return;
  i64 id = to_index(ids[i]);
  if (id < -table_rows || id >= table_rows) report->reject(ids[i]);
  keys[i] = Key(id < 0 ? id + table_rows : id);
}

// table[keys[order[i]]] += values[order[i] / keys_each], where `order` sorts the keys (null: they are
// sorted already).
//
// No atomics, so the bits repeat. A row of threads walks `span` terms. It adds each run of equal keys that
// starts there to the table, which makes it that key's only writer. The part of a run that started earlier
// goes to carries[tile] under carry_keys[tile] (-1 if there is none), for the next launch to add in the
// same way. So even one very common key spreads over the whole card.
template <class T, int V, class Key>
__global__ void add_sorted(T* table, T* carries, Key* carry_keys, const T* __restrict__ values,
                           const Key* __restrict__ keys, const i64* __restrict__ order, i64 n, i64 span,
                           i64 keys_each, i64 width) {
  constexpr int IN_FLIGHT = 4;
  i64 tile = thread_row(), begin = tile * span, end = at_most(begin + span, n);
  if (begin >= n) return;
  auto source = [&](i64 i) { return order ? order[i] : i; };
  Key first_key = keys[source(begin)];
  Key carried = begin > 0 && keys[source(begin - 1)] == first_key ? first_key : -1;
  if (carry_keys && threadIdx.x == 0) carry_keys[tile] = carried;

  for_thread_columns<V>(width, [&](i64 column) {
    Key key = first_key;
    Pack<T, V> sum = {};
    auto flush = [&] {
      if (key < 0) return;
      if (key == carried) return store<V>(carries + tile * width + column, sum);
      sum += load<V>(table + key * width + column);
      store<V>(table + key * width + column, sum);
    };
    for (i64 first = begin; first < end; first += IN_FLIGHT) {
      Key next[IN_FLIGHT];
      Pack<T, V> terms[IN_FLIGHT];
      unrolled<IN_FLIGHT>([&](int i) {
        i64 from = source(at_most(first + i, end - 1));
        next[i] = keys[from];
        terms[i] = load<V>(values + (keys_each == 1 ? from : from / keys_each) * width + column);
      });
      unrolled<IN_FLIGHT>([&](int i) {
        if (first + i >= end) return;
        if (next[i] != key) flush(), key = next[i], sum = {};
        sum += terms[i];
      });
    }
    flush();
  });
}

// table[keys[row]] += values[row], for integers, whose sums are the same in any order. U is the unsigned type
// of their size, which wraps as a signed one does. A thread takes one column.
template <class U, class Key>
__global__ void add_integers(U* table, const U* values, const Key* keys, i64 n, i64 width) {
  i64 row = thread_row();
  if (row >= n) return;
  U* target = table + keys[row] * width;
  for_thread_columns<1>(width, [&](i64 column) { atomicAdd(target + column, values[row * width + column]); });
}
