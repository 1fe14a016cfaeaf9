// Pooling the rows of spans, and each span's best class.
#include "sequences.cuh"

// What a part of a pooled row holds. `POOLINGS` in ops/fused/spans.py has the same order.
enum Pooling { FIRST, LAST, SUM, MEAN, MAX };
constexpr int POOLING_BITS = 3;

DEVICE i64 pooling_of(i64 poolings, i64 part) {
  return poolings >> POOLING_BITS * part & ((1 << POOLING_BITS) - 1);
}

// Pools spans `first_span` to `first_span + n_spans` of X (rows, width) into Y (n_spans, n_parts * width).
// `poolings` has the kind of each part, the first in its lowest bits. A thread takes V columns of one span.
// `which` is null, or is (n_spans, width) and gets the place of each maximum within its span.
//
// Spans come in runs. Run r has spans offsets[r] to offsets[r + 1], all of lengths[r] rows. Its first span
// starts at row starts[r], and each other one a row further on. Spans past the last run are padding.
template <int V>
__global__ void pool_spans(float* Y, i32* which, const float* X, const i64* offsets, const i64* starts,
                           const i64* lengths, i64 n_runs, i64 first_span, i64 n_spans, i64 width,
                           i64 poolings, i64 n_parts) {
  i64 span = first_span + thread_row();
  if (thread_row() >= n_spans || span >= offsets[n_runs]) return;
  i64 run = sequence_of(span, offsets, n_runs), length = lengths[run];
  const float* rows = X + (starts[run] + span - offsets[run]) * width;
  float* pooled = Y + thread_row() * n_parts * width;
  for_thread_columns<V>(width, [&](i64 column) {
    Pack<float, V> first = load<V>(rows + column), last = first, sum = first, top = first, mean;
    Pack<i32, V> places = {};
    for (i64 row = 1; row < length; row++) {
      last = load<V>(rows + row * width + column);
      sum += last;
      unrolled<V>([&](int v) {
        if (beats(last[v], top[v])) top[v] = last[v], places[v] = i32(row);
      });
    }
    if (which) store_raw<V>(which + thread_row() * width + column, places);
    unrolled<V>([&](int v) { mean[v] = sum[v] / float(length); });
    for (i64 part = 0; part < n_parts; part++) {
      float* to = pooled + part * width + column;
      i64 kind = pooling_of(poolings, part);
      if (kind == FIRST) store<V>(to, first);
      if (kind == LAST) store<V>(to, last);
      if (kind == SUM) store<V>(to, sum);
      if (kind == MEAN) store<V>(to, mean);
      if (kind == MAX) store<V>(to, top);
    }
  });
}

// The gradient of X (rows, width) for all the spans of `pool_spans`, if they are n-grams: each text has
// `n_sizes` runs, which all start at its first row. A thread gathers V columns of one row from its spans.
template <int V>
__global__ void backprop_pooled_ngrams(float* dX, const float* dY, const i32* which, const i64* offsets,
                                       const i64* starts, const i64* lengths, i64 n_runs, i64 n_sizes,
                                       i64 rows, i64 width, i64 poolings, i64 n_parts) {
  i64 row = thread_row();
  if (row >= rows) return;
  i64 last_run = sequence_of(row, starts, n_runs), token = row - starts[last_run];
  for_thread_columns<V>(width, [&](i64 column) {
    Pack<float, V> sum = {};
    for (i64 run = last_run - n_sizes + 1; run <= last_run; run++) {
      i64 length = lengths[run], stop = at_most(token + 1, offsets[run + 1] - offsets[run]);
      for (i64 start = at_least(token - length + 1, i64(0)); start < stop; start++) {
        i64 span = offsets[run] + start, place = token - start;
        for (i64 part = 0; part < n_parts; part++) {
          i64 kind = pooling_of(poolings, part);
          if ((kind == FIRST && place > 0) || (kind == LAST && place < length - 1)) continue;
          Pack<float, V> term = load<V>(dY + (span * n_parts + part) * width + column);
          if (kind == MEAN) unrolled<V>([&](int v) { term[v] /= float(length); });
          if (kind == MAX) {
            Pack<i32, V> places = load_raw<V>(which + span * width + column);
            unrolled<V>([&](int v) { term[v] = places[v] == place ? term[v] : 0; });
          }
          sum += term;
        }
      }
    }
    store<V>(dX + row * width + column, sum);
  });
}

// For each row of scores (rows, n_classes), what NumPy's max and argmax give. `classes` may be null.
// A thread takes a row, since span classifiers have few classes.
__global__ void top_scores(float* tops, i32* classes, const float* scores, i64 rows, i64 n_classes) {
  i64 row = thread_index();
  if (row >= rows) return;
  const float* own = scores + row * n_classes;
  i32 best = 0;
  float top = own[0];
  for (i32 c = 1; c < n_classes; c++)
    if (beats(own[c], top)) top = own[c], best = c;
  tops[row] = top;
  if (classes) classes[row] = best;
}
