// Moves between compact rows and spaced ones, where `pad` rows of zeros surround each sequence.
// Sequence s, with the zeros before it, begins at spaced row starts[s]. Null `starts` means one sequence,
// whose length then takes the place of n_sequences.
// A thread takes V columns of one spaced row, from row `first` on.
#include "sequences.cuh"
#include "windows.cuh"

// -1 for a row of zeros.
DEVICE i64 compact_row(i64 spaced, const i64* starts, i64 n_sequences, i64 pad) {
  if (!starts) return u64(spaced - pad) < u64(n_sequences) ? spaced - pad : -1;
  i64 s = sequence_of(spaced, starts, n_sequences + 1);
  return s < n_sequences && spaced - starts[s] >= pad ? spaced - pad * (s + 1) : -1;
}

// Y gets `rows` spaced rows, windowed.
template <int V>
__global__ void space_out(float* Y, const float* X, const i64* starts, i64 n_sequences, i64 pad, i64 first,
                          i64 rows, i64 width, i64 window) {
  i64 row = thread_row();
  if (row >= rows) return;
  i64 source = compact_row(first + row, starts, n_sequences, pad);
  for_thread_columns<V>(width, [&](i64 column) {
    auto values = source < 0 ? Pack<float, V>{} : load<V>(X + source * width + column);
    Windows{rows, width, window}.put(Y, row, column, values);
  });
}

// The reverse: X's rows get those of `plain`, plus what `windowed` holds of them.
template <int V>
__global__ void close_up(float* X, const float* plain, const float* windowed, const i64* starts,
                         i64 n_sequences, i64 pad, i64 first, i64 rows, i64 width, i64 window) {
  i64 row = thread_row();
  if (row >= rows) return;
  i64 target = compact_row(first + row, starts, n_sequences, pad);
  if (target < 0) return;
  for_thread_columns<V>(width, [&](i64 column) {
    store<V>(X + target * width + column,
             Windows{rows, width, window}.total<V>(windowed, plain, row, column));
  });
}
