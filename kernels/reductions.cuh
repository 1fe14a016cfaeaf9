// The running state of a sum, a mean or a maximum over rows, for V columns at once.
// A state is cleared, then has rows added or other states merged into it, and is finished into the outputs.
#pragma once
#include "common.cuh"

// Terms are scaled down by a power of two no smaller than their number. That costs nothing in a fused
// multiply-add and means that no partial sum overflows. It is exact unless a scaled term is denormal.
template <class A, int V, bool MEAN>
struct ScaledSum {
  Pack<A, V> values;
  static DEVICE int exponent(i64 length) { return length > 1 ? 64 - __clzll(length - 1) : 0; }
  static DEVICE A power_of_two(int exponent) { return __uint_as_float(u32(127 + exponent) << 23); }
  DEVICE void clear() { values = {}; }
  DEVICE void add(Pack<A, V> row, i32, i64 length) {
    A scale = power_of_two(-exponent(length));
    unrolled<V>([&](int v) { values[v] += row[v] * scale; });
  }
  DEVICE void merge(const ScaledSum& other) { values += other.values; }
  template <class T>
  DEVICE void finish(T* Y, i32*, i64 at, i64 length) {
    A unscale = power_of_two(exponent(length)), divisor = A(length) * power_of_two(-exponent(length));
    unrolled<V>([&](int v) { values[v] = MEAN && length > 0 ? values[v] / divisor : values[v] * unscale; });
    store<V>(Y + at, values);
  }
};
template <class A, int V>
using Sum = ScaledSum<A, V, false>;
template <class A, int V>
using Mean = ScaledSum<A, V, true>;

template <class A, int V>
struct Max {
  Pack<A, V> values;
  Pack<i32, V> rows;
  static constexpr i32 NO_ROW = 0x7fffffff;
  DEVICE void clear() {
    unrolled<V>([&](int v) { values[v] = -infinity<A>(), rows[v] = NO_ROW; });
  }
  DEVICE void add(Pack<A, V> row, i32 index, i64) {
    unrolled<V>([&](int v) {
      if (beats(row[v], values[v])) values[v] = row[v], rows[v] = index;
    });
  }
  DEVICE void merge(const Max& other) {
    unrolled<V>([&](int v) {
      bool wins =
          other.rows[v] < rows[v] ? !beats(values[v], other.values[v]) : beats(other.values[v], values[v]);
      if (wins) values[v] = other.values[v], rows[v] = other.rows[v];
    });
  }
  template <class T>
  DEVICE void finish(T* Y, i32* which, i64 at, i64) {
    // No row is recorded when all are minus infinity, and then the first wins.
    unrolled<V>([&](int v) { rows[v] = rows[v] == NO_ROW ? 0 : rows[v]; });
    store<V>(Y + at, values);
    store_raw<V>(which + at, rows);
  }
};
