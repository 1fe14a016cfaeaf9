// Moves between a batch's rows (rows, width) and the data of thinc's Padded (times, columns, width), where
// the schedule's sequence s is column s. A thread takes V values of one padded row.
#include "schedule.cuh"

// The row that a padded row stands for, or -1 in the padding.
DEVICE i64 unpadded_row(i64 padded_row, i64 columns, const i64* table, i64 n_sequences) {
  Schedule schedule(table, n_sequences);
  i64 time = padded_row / columns, sequence = padded_row % columns;
  return sequence < n_sequences && time < schedule.lengths[sequence] ? schedule.row(sequence, time) : -1;
}

template <int V>
__global__ void pad_rows(float* padded, const float* rows, const i64* table, i64 n_sequences, i64 times,
                         i64 columns, i64 width) {
  i64 target = thread_row();
  if (target >= times * columns) return;
  i64 source = unpadded_row(target, columns, table, n_sequences);
  for_thread_columns<V>(width, [&](i64 column) {
    auto values = source < 0 ? Pack<float, V>{} : load<V>(rows + source * width + column);
    store<V>(padded + target * width + column, values);
  });
}

template <int V>
__global__ void unpad_rows(float* rows, const float* padded, const i64* table, i64 n_sequences, i64 times,
                           i64 columns, i64 width) {
  i64 source = thread_row();
  if (source >= times * columns) return;
  i64 target = unpadded_row(source, columns, table, n_sequences);
  if (target < 0) return;
  for_thread_columns<V>(width, [&](i64 column) {
    store<V>(rows + target * width + column, load<V>(padded + source * width + column));
  });
}
