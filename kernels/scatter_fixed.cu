// Adds very many narrow float32 rows to a table, where sorting them would cost several times the adding.
//
// Terms are summed as integers, whose sum does not depend on their order, so atomics give the same bits each
// time. Each value of the table has a cell of 64 bits. Its top byte is the exponent of its largest term,
// which sets its unit. The rest is the sum in that unit, biased so that it never borrows from the top byte.
// The cells start as zeros, and one more follows them, which is set if an id is out of range.
#include "scatter.cuh"

constexpr int SUM_BITS = 56;
constexpr u64 BIAS = 1ull << (SUM_BITS - 1);
// A cell with this exponent has a term that is not finite. It notes which kinds, in place of a sum.
constexpr int NOT_FINITE = 255;
constexpr u64 HAS_PLUS_INFINITY = 1, HAS_MINUS_INFINITY = 2, HAS_NAN = HAS_PLUS_INFINITY | HAS_MINUS_INFINITY;

DEVICE double power_of_two(int exponent) { return __longlong_as_double(i64(exponent + 1023) << 52); }

// A float of this biased exponent is under 2^(exponent - 126). In this unit, n of them stay under BIAS.
DEVICE int log_unit(int exponent, i64 n) { return exponent - 126 - (SUM_BITS - 1) + (64 - __clzll(n)); }

constexpr int THREADS = 512, IN_FLIGHT = 4, RESIDENT_BLOCKS = 2;
// A block's own sums for a table of up to this many values fit in its shared memory.
constexpr int MOST_TALLIED = 6000;

// Calls f(the number of its cell, the term) for each of this thread's terms. There are fewer than 2^32 in
// all.
template <class I, class F>
DEVICE void for_terms(u64* cells, Report* report, const float* values, const I* ids, i64 n, i64 ids_each,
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
      if (row == table_rows) cells[table_rows * width] = 1;
      if (row != table_rows && row != NO_ROW) f(row * width + column[k], term[k]);
    });
  }
}

template <class I>
__global__ void find_units(u64* cells, Report* report, const float* values, const I* ids, i64 n, i64 ids_each,
                           i64 table_rows, i64 width) {
  for_terms(cells, report, values, ids, n, ids_each, table_rows, width, [&](i64 at, float term) {
    u64 empty_sum = u64(__float_as_uint(term) >> 23 & 0xff) << SUM_BITS | BIAS;
    // Cells only grow, so a stale read costs no more than an atomic that changes nothing.
    if (cells[at] < empty_sum) atomicMax(cells + at, empty_sum);
  });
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

// With TALLIES, each block first sums its own terms, so that the whole card does not queue for a few cells.
template <class I, bool TALLIES>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    add_units(u64* cells, Report* report, const float* values, const I* ids, i64 n, i64 ids_each,
              i64 table_rows, i64 width) {
  __shared__ Tally tallies[TALLIES ? MOST_TALLIED : 1];
  int n_tallies = TALLIES ? table_rows * width : 0;
  for (int at = threadIdx.x; at < n_tallies; at += blockDim.x) tallies[at] = {};
  if (TALLIES) __syncthreads();
  for_terms(cells, report, values, ids, n, ids_each, table_rows, width, [&](i64 at, float term) {
    // Other threads are adding to the cell, but never change its top byte.
    int exponent = cells[at] >> SUM_BITS;
    if (exponent != NOT_FINITE) {
      u64 units = __double2ll_rn(term * power_of_two(-log_unit(exponent, n)));
      TALLIES ? tallies[at].add(units) : void(atomicAdd(cells + at, units));
    } else if (!(fabs(term) < infinity<float>())) {
      atomicOr(cells + at, term > 0 ? HAS_PLUS_INFINITY : term < 0 ? HAS_MINUS_INFINITY : HAS_NAN);
    }
  });
  if (TALLIES) __syncthreads();
  for (int at = threadIdx.x; at < n_tallies; at += blockDim.x)
    if (u64 units = tallies[at].total()) atomicAdd(cells + at, units);
}

// One thread per value of the table.
__global__ void add_cells(float* table, const u64* cells, i64 size, i64 n) {
  i64 at = thread_index();
  if (at >= size || cells[size] || !cells[at]) return;
  int exponent = cells[at] >> SUM_BITS;
  i64 units = i64(cells[at] % (2 * BIAS) - BIAS);
  double sum = units * power_of_two(log_unit(exponent, n));
  if (exponent == NOT_FINITE)
    sum = (units & HAS_PLUS_INFINITY ? infinity<double>() : 0) -
          (units & HAS_MINUS_INFINITY ? infinity<double>() : 0);
  table[at] = float(table[at] + sum);
}
