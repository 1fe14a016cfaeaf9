// Adds very many narrow float32 rows to a table, where sorting them would cost several times the adding.
//
// Terms are summed as integers, whose sum does not depend on their order, so atomics give the same bits each
// time. The time goes into visiting the table's sums, so a term of the usual size does that only once: the
// usual terms are all whole numbers of one unit, and are added exactly.
//
// For the other terms, each value of the table has a cell of 64 bits. Its top byte is the exponent of its
// largest such term, which sets its unit. The rest is the sum in that unit, biased so that it never borrows
// from the top byte.
//
// `sums` starts as zeros. It holds the usual terms' sums, then the cells, and last a word that is set if an
// id is out of range.
#include "scatter.cuh"
#include "team.cuh"

constexpr int SUM_BITS = 56;
constexpr u64 BIAS = 1ull << (SUM_BITS - 1);
// A cell with this exponent has a term that is not finite. It notes which kinds, in place of a sum.
constexpr int NOT_FINITE = 255;
constexpr u64 HAS_PLUS_INFINITY = 1, HAS_MINUS_INFINITY = 2, HAS_NAN = HAS_PLUS_INFINITY | HAS_MINUS_INFINITY;

DEVICE double power_of_two(int exponent) { return __longlong_as_double(i64(exponent + 1023) << 52); }

DEVICE int exponent_of(float x) { return __float_as_uint(x) >> 23 & 0xff; }

// A float of this biased exponent is under 2^(exponent - 126). In this unit, n of them stay under BIAS.
DEVICE int log_unit(int exponent, i64 n) { return exponent - 126 - (SUM_BITS - 1) + (64 - __clzll(n)); }

DEVICE u64 in_units(float term, int log_unit) { return __double2ll_rn(term * power_of_two(-log_unit)); }

// The exponents that count as usual. They reach a little above those of a sample, and as far below as a sum
// of 64 bits has room for. The whole warp must construct it.
struct Usual {
  int highest, unit;
  DEVICE Usual(const float* values, i64 size, i64 n) {
    constexpr int HEADROOM = 2;
    int sampled = exponent_of(values[threadIdx.x % WARP * size / WARP]);
    highest = team_reduce<WARP>(sampled == NOT_FINITE ? 0 : sampled, Larger()) + HEADROOM;
    highest = at_most(highest, NOT_FINITE - 1), unit = log_unit(highest, n) - (64 - SUM_BITS);
  }
  // The last bit of a float is worth at least 2^(exponent - 150).
  DEVICE bool holds(float term) const {
    return term == 0 || (exponent_of(term) <= highest && exponent_of(term) - 150 >= unit);
  }
};

constexpr int THREADS = 512, IN_FLIGHT = 4, RESIDENT_BLOCKS = 2;
// A block's own sums for a table of up to this many values fit in its shared memory.
constexpr int MOST_TALLIED = 6000;

// Calls f(the number of its value in the table, the term) for each of this thread's terms. There are fewer
// than 2^32 in all.
template <class I, class F>
DEVICE void for_terms(u64* sums, Report* report, const float* values, const I* ids, i64 n, i64 ids_each,
                      i64 table_rows, i64 width, F f) {
  i64 size = n * width, step = i64(gridDim.x) * blockDim.x;
  for (i64 first = thread_index(); first < size; first += IN_FLIGHT * step) {
    I id[IN_FLIGHT];
    u32 column[IN_FLIGHT];
    float term[IN_FLIGHT];
    unrolled<IN_FLIGHT>([&](int k) {
      u32 at = at_most(first + k * step, size - 1), i = at / u32(width);
      column[k] = at % u32(width), id[k] = ids[i], term[k] = values[i / u32(ids_each) * width + column[k]];
    });
    unrolled<IN_FLIGHT>([&](int k) {
      if (first + k * step >= size) return;
      i64 row = row_named(id[k], table_rows, report);
      if (row == table_rows) sums[2 * table_rows * width] = 1;
      if (row != table_rows && row != NO_ROW) f(row * width + column[k], term[k]);
    });
  }
}

// A sum in shared memory, where only atomics of 32 bits are quick.
struct Tally {
  u32 low, high;
  DEVICE void add(u64 x) {
    u32 sum = atomicAdd(&low, u32(x)) + u32(x);
    atomicAdd(&high, u32(x >> 32) + (sum < u32(x)));
  }
  DEVICE u64 total() const { return u64(high) << 32 | low; }
};

// Calls body(add), where add(at, units) adds to one of `size` words. With TALLIES, each block first sums its
// own terms, so that the whole card does not queue for a few words.
template <bool TALLIES, class Body>
DEVICE void adding_to(u64* words, i64 size, Body body) {
  if constexpr (TALLIES) {
    __shared__ Tally tallies[MOST_TALLIED];
    for (int at = threadIdx.x; at < size; at += blockDim.x) tallies[at] = {};
    __syncthreads();
    body([&](i64 at, u64 units) { tallies[at].add(units); });
    __syncthreads();
    for (int at = threadIdx.x; at < size; at += blockDim.x)
      if (u64 units = tallies[at].total()) atomicAdd(words + at, units);
  } else {
    body([&](i64 at, u64 units) { atomicAdd(words + at, units); });
  }
}

// Adds the usual terms, and finds the units of the others.
template <class I, bool TALLIES>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    add_usual(u64* sums, Report* report, const float* values, const I* ids, i64 n, i64 ids_each,
              i64 table_rows, i64 width) {
  Usual usual(values, n / ids_each * width, n);
  u64* cells = sums + table_rows * width;
  adding_to<TALLIES>(sums, table_rows * width, [&](auto add) {
    for_terms(sums, report, values, ids, n, ids_each, table_rows, width, [&](i64 at, float term) {
      if (usual.holds(term)) return add(at, in_units(term, usual.unit));
      u64 empty_sum = u64(exponent_of(term)) << SUM_BITS | BIAS;
      // Cells only grow, so a stale read costs no more than an atomic that changes nothing.
      if (cells[at] < empty_sum) atomicMax(cells + at, empty_sum);
    });
  });
}

template <class I, bool TALLIES>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    add_others(u64* sums, Report* report, const float* values, const I* ids, i64 n, i64 ids_each,
               i64 table_rows, i64 width) {
  Usual usual(values, n / ids_each * width, n);
  u64* cells = sums + table_rows * width;
  adding_to<TALLIES>(cells, table_rows * width, [&](auto add) {
    for_terms(sums, report, values, ids, n, ids_each, table_rows, width, [&](i64 at, float term) {
      if (usual.holds(term)) return;
      // Other threads are adding to the cell, but never change its top byte.
      int exponent = cells[at] >> SUM_BITS;
      if (exponent != NOT_FINITE) return add(at, in_units(term, log_unit(exponent, n)));
      if (!(fabs(term) < infinity<float>()))
        atomicOr(cells + at, term > 0 ? HAS_PLUS_INFINITY : term < 0 ? HAS_MINUS_INFINITY : HAS_NAN);
    });
  });
}

// One thread per value of the table.
__global__ void add_sums(float* table, const u64* sums, i64 size, const float* values, i64 n_values, i64 n) {
  Usual usual(values, n_values, n);
  i64 at = thread_index();
  if (at >= size || sums[2 * size]) return;
  u64 cell = sums[size + at];
  if (!sums[at] && !cell) return;
  int exponent = cell >> SUM_BITS;
  i64 units = cell ? i64(cell % (2 * BIAS) - BIAS) : 0;
  double others = units * power_of_two(log_unit(exponent, n));
  if (exponent == NOT_FINITE)
    others = (units & HAS_PLUS_INFINITY ? infinity<double>() : 0) -
             (units & HAS_MINUS_INFINITY ? infinity<double>() : 0);
  table[at] = float(table[at] + (i64(sums[at]) * power_of_two(usual.unit) + others));
}
