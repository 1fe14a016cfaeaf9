// Copies between row marks[i] of a tall matrix and row i of a short one, both `width` wide.
#include "common.cuh"

template <class U, int V, bool TO_SHORT>
__global__ void move_rows(U* short_matrix, U* tall_matrix, const i64* marks, i64 n, i64 width) {
  i64 i = thread_row();
  if (i >= n) return;
  U *one = short_matrix + i * width, *other = tall_matrix + marks[i] * width;
  for_thread_columns<V>(width, [&](i64 column) {
    store_raw<V>((TO_SHORT ? one : other) + column, load_raw<V>((TO_SHORT ? other : one) + column));
  });
}
