// Adds rows to a table with no sort across blocks. Each table row has one owner among the blocks, which picks
// its terms out of all the ids, sorts them in shared memory, and adds them in that order.
//
// The grid's y shares out the columns. `across` threads form a team that spans a row, V columns to a thread.
#include "elementwise.cuh"
#include "scatter.cuh"

// The list of terms takes 32 KB of the 48 that a block may have.
constexpr int THREADS = 512, CAPACITY = 4096;
constexpr i64 HASHES = 1ll << 32;

// No two rows have one hash, and rows that are evenly spaced get hashes that are evenly spread.
DEVICE u32 row_hash(i64 row) { return u32(row) * 0x9e3779b1u; }

// A block's terms, in shared memory. Each is a table row in the high half and a position in the low half.
struct Terms {
  u64 list[CAPACITY];
  int count, has_stray;

  DEVICE int row(int i) const { return int(list[i] >> 32); }
  DEVICE u32 position(int i) const { return u32(list[i]); }
  DEVICE bool starts_run(int i) const { return i == 0 || row(i - 1) != row(i); }

  // Takes the ids from `begin` to `end` whose rows hash from `low` to `high`, in no particular order.
  // The count may pass CAPACITY, and the list is then incomplete.
  template <class I>
  DEVICE void collect(const I* ids, int begin, int end, i64 table_rows, Report* report, u32 low, u32 high) {
    constexpr int IN_FLIGHT = 8;
    if (threadIdx.x == 0) count = has_stray = 0;
    __syncthreads();
    for (int first = begin + threadIdx.x; first < end; first += IN_FLIGHT * THREADS) {
      I id[IN_FLIGHT];
      unrolled<IN_FLIGHT>([&](int i) { id[i] = ids[at_most(first + i * THREADS, end - 1)]; });
      unrolled<IN_FLIGHT>([&](int i) {
        if (first + i * THREADS >= end) return;
        i64 row = row_named(id[i], table_rows, report);
        if (row == table_rows) atomicOr(&has_stray, 1);
        if (row == NO_ROW || row_hash(row) - low > high - low) return;
        int slot = atomicAdd(&count, 1);
        if (slot < CAPACITY) list[slot] = u64(row) << 32 | (first + i * THREADS);
      });
    }
    __syncthreads();
  }

  // A bitonic sort. No two terms are equal, so the order in which they were collected leaves no trace.
  DEVICE void sort() {
    int n = count, padded = 1;
    while (padded < n) padded *= 2;
    for (int i = n + threadIdx.x; i < padded; i += THREADS) list[i] = ~0ull;
    __syncthreads();
    for (int merged = 2; merged <= padded; merged *= 2) {
      for (int gap = merged / 2; gap > 0; gap /= 2) {
        for (int pair = threadIdx.x; pair < padded / 2; pair += THREADS) {
          int i = 2 * pair - (pair & (gap - 1));
          u64 a = list[i], b = list[i + gap];
          if ((a > b) == !(i & merged)) list[i] = b, list[i + gap] = a;
        }
        __syncthreads();
      }
    }
  }

  // The end of the run of one row's terms that holds term i.
  DEVICE int run_end(int i) const {
    int inside = i, outside = count;
    while (outside - inside > 1) {
      int middle = (inside + outside) / 2;
      (row(middle) == row(i) ? inside : outside) = middle;
    }
    return outside;
  }
};

// Calls write(i, column, read(i, column) + the run's sum) for the first term i of each run of sorted terms.
// Teams take equal spans of terms. One whose span starts inside a run leaves that part's sum in `carries`,
// for the team that started the run.
template <class A, int V, class S, class Read, class Write>
DEVICE void sum_runs(const Terms& terms, const S* __restrict__ values, u32 ids_each, i64 width, int across,
                     Read read, Write write) {
  constexpr int IN_FLIGHT = 4;
  __shared__ Pack<A, V> carries[THREADS];
  int teams = THREADS / across, lane = threadIdx.x % across, span = (terms.count + teams - 1) / teams;
  int begin = threadIdx.x / across * span, end = at_most(begin + span, terms.count);

  for (i64 left = i64(blockIdx.y) * across * V; left < width; left += i64(gridDim.y) * across * V) {
    i64 column = left + lane * V;
    bool has_work = begin < end && column < width;
    // The run in hand starts at this term. It is -1 while that is in an earlier team's span.
    int run = -1;
    Pack<A, V> sum = {}, base = {};
    auto finish_run = [&] {
      if (run < 0)
        carries[threadIdx.x] = sum;
      else
        sum += base, write(run, column, sum);
    };
    for (int first = begin; has_work && first < end; first += IN_FLIGHT) {
      Pack<A, V> addends[IN_FLIGHT], bases[IN_FLIGHT];
      unrolled<IN_FLIGHT>([&](int i) {
        if (first + i >= end) return;
        addends[i] = load<V>(values + terms.position(first + i) / ids_each * width + column);
        if (terms.starts_run(first + i)) bases[i] = read(first + i, column);
      });
      unrolled<IN_FLIGHT>([&](int i) {
        if (first + i >= end) return;
        if (terms.starts_run(first + i)) finish_run(), run = first + i, sum = {}, base = bases[i];
        sum += addends[i];
      });
    }
    if (has_work && run < 0) finish_run();
    __syncthreads();
    if (run >= 0) {
      int later_teams = (terms.run_end(end - 1) - 1 - begin) / span;
#pragma unroll 4
      for (int team = 1; team <= later_teams; team++) sum += carries[threadIdx.x + team * across];
      finish_run();
    }
    __syncthreads();
  }
}

// Block x owns an equal share of the hashes. No row may be named more than CAPACITY times.
// Every block reads every id before it writes, so one stray id leaves the whole table as it was.
// If V is 1, the table may be a view.
template <class T, class S, int V, class I>
__global__ void __launch_bounds__(THREADS)
    add_owned(T* first, i64 row_bytes, i64 column_bytes, Report* report, const S* values, const I* ids, i64 n,
              i64 ids_each, i64 table_rows, i64 width, i64 across) {
  __shared__ Terms terms;
  View<T> table{first, row_bytes, column_bytes};
  auto read = [&](int i, i64 column) { return load<V>(&table.at(terms.row(i), column)); };
  auto write = [&](int i, i64 column, auto sum) { store<V>(&table.at(terms.row(i), column), sum); };
  i64 low = HASHES * blockIdx.x / gridDim.x, end = HASHES * (blockIdx.x + 1) / gridDim.x, taken = end - low;
  while (low < end) {
    terms.collect(ids, 0, n, table_rows, report, low, at_most(low + taken, end) - 1);
    if (terms.has_stray) return;
    if (terms.count > CAPACITY) {
      // Too many ids fell to this block, so it takes its hashes in smaller portions.
      taken = (taken + 1) / 2;
    } else {
      terms.sort();
      sum_runs<Wide<T>, V>(terms, values, ids_each, width, across, read, write);
      low += taken;
    }
    __syncthreads();
  }
}

// Prepares many ids for `add_owned`. Block x sums the terms of each row within its `tile` ids, so that even
// the commonest row is left with one term per tile. `rows` says which row each of the `sums` belongs to:
// NO_ROW for the places left over, and `table_rows` throughout a tile that has a stray id.
template <class S, int V, class I, class A = Wide<S>>
__global__ void __launch_bounds__(THREADS)
    merge_repeats(A* sums, i32* rows, Report* report, const S* values, const I* ids, i64 n, i64 ids_each,
                  i64 table_rows, i64 width, i64 across, i64 tile) {
  __shared__ Terms terms;
  int begin = blockIdx.x * tile, end = at_most(begin + tile, n);
  terms.collect(ids, begin, end, table_rows, report, 0, HASHES - 1);
  terms.sort();
  for (int i = threadIdx.x; blockIdx.y == 0 && begin + i < end; i += THREADS) {
    bool has_sum = i < terms.count && terms.starts_run(i);
    rows[begin + i] = terms.has_stray ? table_rows : has_sum ? terms.row(i) : NO_ROW;
  }
  auto read = [](int, i64) { return Pack<A, V>{}; };
  auto write = [&](int i, i64 column, auto sum) { store<V>(sums + (begin + i) * width + column, sum); };
  sum_runs<A, V>(terms, values, ids_each, width, across, read, write);
}
