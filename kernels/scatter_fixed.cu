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

// Calls f(its cell, the term) for each of this thread's terms.
template <class I, class F>
DEVICE void for_terms(u64* cells, Report* report, const float* values, const I* ids, i64 n, i64 ids_each,
                      i64 table_rows, i64 width, F f) {
  i64 i = thread_row();
  if (i >= n) return;
  i64 row = row_named(ids[i], table_rows, report);
  if (row == table_rows) cells[table_rows * width] = 1;
  if (row == table_rows || row == NO_ROW) return;
  const float* terms = values + u32(i) / u32(ids_each) * width;
  for_thread_columns<1>(width, [&](i64 column) { f(cells + row * width + column, terms[column]); });
}

template <class I>
__global__ void find_units(u64* cells, Report* report, const float* values, const I* ids, i64 n, i64 ids_each,
                           i64 table_rows, i64 width) {
  for_terms(cells, report, values, ids, n, ids_each, table_rows, width, [](u64* cell, float term) {
    u64 empty_sum = u64(__float_as_uint(term) >> 23 & 0xff) << SUM_BITS | BIAS;
    // Cells only grow, so a stale read costs no more than an atomic that changes nothing.
    if (*cell < empty_sum) atomicMax(cell, empty_sum);
  });
}

template <class I>
__global__ void add_units(u64* cells, Report* report, const float* values, const I* ids, i64 n, i64 ids_each,
                          i64 table_rows, i64 width) {
  for_terms(cells, report, values, ids, n, ids_each, table_rows, width, [&](u64* cell, float term) {
    // Other threads are adding to the cell, but never change its top byte.
    int exponent = *cell >> SUM_BITS;
    if (exponent != NOT_FINITE)
      atomicAdd(cell, u64(__double2ll_rn(term * power_of_two(-log_unit(exponent, n)))));
    else if (!(fabs(term) < infinity<float>()))
      atomicOr(cell, term > 0 ? HAS_PLUS_INFINITY : term < 0 ? HAS_MINUS_INFINITY : HAS_NAN);
  });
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
