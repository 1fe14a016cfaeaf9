// floret's word vectors: the mean of the rows that a word and each of its character n-grams hash to.
#include "hash.cuh"

// In UTF-8, all but the first byte of a character start with the bits 10.
DEVICE const u8* next_character(const u8* at, const u8* stop) {
  do at++;
  while (at < stop && (*at & 0xc0) == 0x80);
  return at;
}

// Calls f(start, end) for the whole word, and then for its n-grams from the shortest to the longest.
template <class F>
DEVICE void for_ngrams(const u8* word, const u8* stop, i64 shortest, i64 longest, F f) {
  f(word, stop);
  for (i64 n = shortest; n <= longest; n++) {
    const u8 *start = word, *end = word;
    for (i64 i = 0; i < n; i++) {
      if (end == stop) return;
      end = next_character(end, stop);
    }
    f(start, end);
    while (end < stop) f(start = next_character(start, stop), end = next_character(end, stop));
  }
}

// Y is (rows, width). `bounds` (rows, 2) has where each row's word starts and ends in `text`, and an empty
// word gets zeros. A thread takes V columns of one row. It hashes the row's n-grams for itself, which takes
// little longer than reading their rows does.
template <int V>
__global__ void floret_vectors(float* Y, const float* table, const u8* text, const i64* bounds, i64 rows,
                               i64 table_rows, i64 width, i64 shortest, i64 longest, i64 n_hashes, i64 seed) {
  i64 row = thread_row();
  if (row >= rows) return;
  const u8 *word = text + bounds[2 * row], *stop = text + bounds[2 * row + 1];
  for_thread_columns<V>(width, [&](i64 column) {
    Pack<float, V> sum = {};
    if (word < stop) {
      i64 n_terms = 0;
      for_ngrams(word, stop, shortest, longest, [&](const u8* start, const u8* end) {
        Pack<u32, 4> hashes = murmur3_bytes(start, end - start, u32(seed));
        unrolled<4>([&](int i) {
          if (i < n_hashes) sum += load<V>(table + i64(hashes[i] % u32(table_rows)) * width + column);
        });
        n_terms += n_hashes;
      });
      unrolled<V>([&](int v) { sum[v] /= float(n_terms); });
    }
    store<V>(Y + row * width + column, sum);
  });
}
