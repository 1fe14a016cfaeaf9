// The marked rows of a tall matrix, to or from a short one that has a row for each mark.
#include "sequences.cuh"

// Copies between row marks[i] of the tall matrix and row i of the short one, both `width` wide.
// The target is contiguous. The source's strides are in items, and its column stride is 1 unless V is.
template <class U, int V, bool TO_SHORT>
__global__ void move_rows(U* target, const U* source, const i64* marks, i64 n, i64 width, i64 row_stride,
                          i64 column_stride) {
  i64 i = thread_row();
  if (i >= n) return;
  U* to = target + (TO_SHORT ? i : marks[i]) * width;
  const U* from = source + (TO_SHORT ? marks[i] : i) * row_stride;
  for_thread_columns<V>(width, [&](i64 column) {
    store_raw<V>(to + column, load_raw<V>(from + (V > 1 ? column : column * column_stride)));
  });
}

// Widens the marks, and reports the last as the total. Rejects a mark that is no row number, or that is not
// above the one before. One thread per mark.
template <class I>
__global__ void check_marks(i64* widened, Report* report, const I* marks, i64 n) {
  i64 i = thread_index();
  if (i >= n) return;
  i64 mark = to_index(marks[i]), before = i > 0 ? to_index(marks[i - 1]) : -1;
  if (mark <= before || mark >= TOO_LONG) report->reject(marks[i]);
  if (i == n - 1) report->total = mark;
  widened[i] = mark;
}
