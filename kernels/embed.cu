// Embeddings. `ids` is (rows, n_columns), and each table reads one column. Dropout takes whole columns of the
// vectors, as in thinc.
#include "dropout.cuh"
#include "hash.cuh"

// `first_row` places the table in the stack of all tables' gradients.
struct Table {
  i64 address, rows, seed, column, first_row;
};

DEVICE Pack<u32, 4> table_rows(const Table& table, const u64* row_ids) {
  Pack<u32, 4> rows = murmur3(row_ids[table.column], u32(table.seed));
  unrolled<4>([&](int i) { rows[i] %= u32(table.rows); });
  return rows;
}

// Y is (rows, n_tables, width). A thread takes V columns of one table in one row.
template <int V>
__global__ void hash_embed(float* Y, const Table* tables, const u64* ids, i64 rows, i64 n_columns,
                           i64 n_tables, i64 width, i64 seed, i64 cutoff, double scale) {
  i64 piece = thread_row();
  if (piece >= rows * n_tables) return;
  i64 row = piece / n_tables, which = piece % n_tables;
  Table table = tables[which];
  Pack<u32, 4> picked = table_rows(table, ids + row * n_columns);
  for_thread_columns<V>(width, [&](i64 column) {
    Pack<float, V> sum = {};
    unrolled<4>([&](int i) {
      sum += load<V>(reinterpret_cast<const float*>(table.address) + picked[i] * width + column);
    });
    if (cutoff) sum *= Dropout{seed, cutoff, float(scale)}.mask<V>(which * width + column);
    store<V>(Y + piece * width + column, sum);
  });
}

// keys (rows, n_tables, 4) = the rows of the stacked gradients that each embedding came from.
__global__ void embedding_keys(i32* keys, const Table* tables, const u64* ids, i64 rows, i64 n_columns,
                               i64 n_tables) {
  i64 i = thread_index();
  if (i >= rows * n_tables) return;
  Table table = tables[i % n_tables];
  Pack<u32, 4> picked = table_rows(table, ids + i / n_tables * n_columns);
  unrolled<4>([&](int k) { keys[4 * i + k] = i32(table.first_row + picked[k]); });
}

// Y[row] = E[ids[row, id_column]], where a negative id counts from the end. Unless it is null, `picked`
// gets the rows of E.
template <int V, class I>
__global__ void embed(float* Y, i32* picked, Report* report, const float* E, const I* ids, i64 rows,
                      i64 n_columns, i64 id_column, i64 table_rows, i64 width, i64 seed, i64 cutoff,
                      double scale) {
  i64 row = thread_row();
  if (row >= rows) return;
  I id = ids[row * n_columns + id_column];
  i64 index = to_index(id) + (id < I(0) ? table_rows : 0);
  if (index < 0 || index >= table_rows) return report->reject(i64(id));
  for_thread_columns<V>(width, [&](i64 column) {
    if (picked && column == 0) picked[row] = i32(index);
    Pack<float, V> values = load<V>(E + index * width + column);
    if (cutoff) values *= Dropout{seed, cutoff, float(scale)}.mask<V>(column);
    store<V>(Y + row * width + column, values);
  });
}

// Y = X with whole columns dropped out, and zeros in the rows where `kept`, if there is one, holds 0.
template <int V>
__global__ void mask_columns(float* Y, const float* X, const u8* kept, i64 rows, i64 width, i64 seed,
                             i64 cutoff, double scale) {
  i64 row = thread_row();
  if (row >= rows) return;
  for_thread_columns<V>(width, [&](i64 column) {
    Pack<float, V> values = kept && !kept[row] ? Pack<float, V>{} : load<V>(X + row * width + column);
    if (cutoff) values *= Dropout{seed, cutoff, float(scale)}.mask<V>(column);
    store<V>(Y + row * width + column, values);
  });
}
