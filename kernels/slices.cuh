// The machinery under softmax, the norms and renorm, which reduce slices of an array and then rewrite them.
//
// The array is (rows, per_row, run), and its rows form sequences. Slice (sequence, j) is [rows, j, :].
// A team of threads takes a slice. A kernel is written once, against either of two classes:
// Held keeps a one-row slice in registers, and Streamed (streamed.cuh) reads any slice again for each pass.
#pragma once
#include "team.cuh"

// Every such kernel ends with these arguments. Null offsets mean sequences of `length` rows each.
// Those after n_teams are for Streamed alone.
#define SLICING                                                                                              \
  const i64 *offsets, i64 length, i64 per_row, i64 run, i64 n_slices, i64 n_teams, i64 team_bits, i64 piece, \
      i64 stage, void *partial_results
#define SLICED offsets, length, per_row, run, n_slices, n_teams, team_bits, piece, stage, partial_results

// Team t takes slices t, t + n_teams, ... A team with none left still joins in its block's shuffles.
template <int TEAM>
struct Team {
  // A team of several warps has its block to itself, since it reduces through a barrier.
  static constexpr int THREADS = TEAM > WARP ? TEAM : 128;
  i64 team, index, n_slices, n_teams;
  int lane;

  DEVICE Team(i64 n_slices, i64 n_teams)
      : team(thread_index() / TEAM),
        index(team),
        n_slices(n_slices),
        n_teams(n_teams),
        lane(threadIdx.x % TEAM) {}
  DEVICE bool block_has_work() const { return index - threadIdx.x / TEAM < n_slices; }
  DEVICE bool has_work() const { return team < n_teams && index < n_slices; }
  DEVICE bool is_leader() const { return lane == 0 && has_work(); }
  DEVICE void next() { index += n_teams; }
};

// Each thread holds PACKS packs of V values. Places are numbered from 0 to PACKS * V.
template <int TEAM, int PACKS, int V>
struct Held : Team<TEAM> {
  static constexpr int PACK = V, PLACES = PACKS * V;
  template <class A>
  struct Values {
    Pack<A, V> packs[PACKS];
    DEVICE A operator[](int place) const { return packs[place / V][place % V]; }
    DEVICE A& operator[](int place) { return packs[place / V][place % V]; }
  };
  i64 per_row;
  int run;

  DEVICE Held(SLICING) : Team<TEAM>(n_slices, n_teams), per_row(per_row), run(int(run)) {}
  DEVICE i64 size() const { return run; }
  DEVICE int position(int place) const { return (place / V * TEAM + this->lane) * V + place % V; }

  // Calls f(pack, its position in the slice) for each of this thread's packs.
  template <class F>
  DEVICE void for_packs(bool active, F f) const {
    unrolled<PACKS>([&](int p) {
      if (active && position(p * V) < run) f(p, position(p * V));
    });
  }

  template <class T>
  DEVICE Values<Wide<T>> read_from(const T* first, bool active, Wide<T> otherwise = 0) const {
    Pack<T, V> stored[PACKS];
    unrolled<PACKS * V>([&](int i) { stored[i / V][i % V] = narrow<T>(otherwise); });
    for_packs(active, [&](int p, int at) { stored[p] = load_raw<V>(first + at); });
    Values<Wide<T>> values;
    unrolled<PACKS * V>([&](int i) { values[i] = widen(stored[i / V][i % V]); });
    return values;
  }
  template <class T>
  DEVICE auto read(const T* X) const {
    return read_from(X + this->index * run, this->has_work());
  }
  // For a kernel's second input, which Streamed has to tell from the first.
  template <class T>
  DEVICE auto read_other(const T* X) const {
    return read(X);
  }
  template <class T>
  DEVICE Wide<T> read_first(const T* X) const {
    return this->has_work() ? widen(X[this->index * run]) : 0;
  }
  // One value per column of the array, or `otherwise` everywhere if there are none.
  template <class A>
  DEVICE auto read_channels(const A* values, A otherwise, i64) const {
    return read_from(values + (per_row > 1 ? this->index % per_row * run : 0), values != nullptr, otherwise);
  }

  template <class A, class Combine, class F>
  DEVICE A reduce(A result, Combine combine, F f) const {
    for_packs(true,
              [&](int p, int) { unrolled<V>([&](int v) { result = combine(result, A(f(p * V + v))); }); });
    return team_reduce<TEAM>(result, combine);
  }

  template <class T, class F>
  DEVICE void write_to(T* first, bool active, F f) const {
    for_packs(active, [&](int p, int at) {
      Pack<Wide<T>, V> results;
      unrolled<V>([&](int v) { results[v] = f(p * V + v); });
      store<V>(first + at, results);
    });
  }
  template <class T, class F>
  DEVICE void write(T* Y, F f) const {
    write_to(Y + this->index * run, this->has_work(), f);
  }

  // Terms to be summed down the columns. `partials` is (n_teams / per_row, N, per_row * run): a team always
  // sees the same columns, so it adds in registers and writes once.
  template <class A, int N>
  struct ColumnTerms {
    A* partials;
    Values<A> sums[N] = {};
    DEVICE void add(const Held&, int n, int place, A term) { sums[n][place] += term; }
    DEVICE void finish(const Held& slice) const {
      i64 row = slice.team / slice.per_row, j = slice.team % slice.per_row;
      unrolled<N>([&](int n) {
        A* first = partials + ((row * N + n) * slice.per_row + j) * slice.run;
        slice.write_to(first, slice.team < slice.n_teams, [&](int place) { return sums[n][place]; });
      });
    }
  };
};

template <class A, class Slice, class F>
DEVICE A sum(const Slice& slice, F f) {
  return slice.reduce(A(0), Plus(), f);
}

// Skips NaN, which reaches the results through the sums.
template <class A, class Slice, class F>
DEVICE A largest(const Slice& slice, F f) {
  return slice.reduce(-infinity<A>(), [](A a, A b) { return fmax(a, b); }, f);
}
