// Where the rows of a batch's sequences lie. The sequences are numbered from the longest to the shortest.
#pragma once
#include "common.cuh"

// Reads the table of `Schedule` in ops/support/schedule.py.
struct Schedule {
  const i64 *lengths, *sequence_offsets, *time_offsets;

  DEVICE Schedule(const i64* table, i64 n_sequences)
      : lengths(table), sequence_offsets(table + n_sequences), time_offsets(table + 2 * n_sequences) {}

  DEVICE i64 row(i64 sequence, i64 time) const { return sequence_offsets[sequence] + time_offsets[time]; }
};
