// What the kernels that add rows to a table share. They all compute table[ids[i]] += values[i / ids_each].
#pragma once
#include "common.cuh"

constexpr i64 NO_ROW = -1;

// The row that an id names, or `table_rows` if it is out of range. With a report the ids are a user's:
// negative ones count from the end, and strays are reported. Without one, a negative id gives NO_ROW.
template <class I>
DEVICE i64 row_named(I id, i64 table_rows, Report* report) {
  i64 row = to_index(id);
  if (row < 0 && !report) return NO_ROW;
  if (row < 0) row += table_rows;
  if (u64(row) < u64(table_rows)) return row;
  if (report) report->reject(id);
  return table_rows;
}
