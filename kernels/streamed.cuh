// Takes slices of any size and layout (see slices.cuh), by reading them again for each pass.
//
// The shape of a team is an argument, so one kernel serves all shapes. `team_bits` marks the bits of
// threadIdx.x that differ within a team. Where runs are short it leaves out low bits, so that adjacent
// threads take adjacent slices and a warp reads adjacent values.
//
// A slice of more than `piece` packs is long, and is shared by several teams. Blocks cannot wait for each
// other, so the kernel is then launched once for each reduction and once more. In stage s, the reductions
// before the s-th merge the `partials` of earlier stages, the s-th leaves its own, and the rest of the kernel
// does nothing. ops/support/streaming.py plans all this.
#pragma once
#include "sequences.cuh"
#include "slices.cuh"

// The stage of the launch that takes the slices that are not long, each with one team.
constexpr i64 WHOLE_SLICES = -1;
// The room in `partials` for the result of one team's reduction.
constexpr i64 PARTIAL_BYTES = 32;

// What is read in place of an array that is null, since a branch would keep the loads from going out
// together.
template <class A>
__device__ const A PLACEHOLDER = 0;

template <class A>
DEVICE A from_other_lane(A x, int flip) {
  return __shfl_xor_sync(ALL_LANES, x, flip);
}
template <class A, int N>
DEVICE Pack<A, N> from_other_lane(Pack<A, N> x, int flip) {
  unrolled<N>([&](int n) { x[n] = from_other_lane(x[n], flip); });
  return x;
}

// T is the type of the arrays, V the values in a pack, and Column a type that can count along a row.
template <class T, int V, class Column>
struct Streamed {
  static constexpr int THREADS = 256;
  // The packs of each input that a thread asks for before it uses any, which hides the wait for memory.
  static constexpr int IN_FLIGHT = V > 4 ? 2 : 4;

  // Where a pack begins, or how far it is from one of a thread's packs to its next.
  struct Cursor {
    i64 at, row;
    Column column;
  };
  // Value v of a pack, as each input has it.
  struct Place {
    Cursor pack;
    int v;
    T inputs[2];
  };
  struct LoadedPack {
    Cursor cursor;
    Pack<T, V> inputs[2];
    DEVICE Place operator[](int v) const { return {cursor, v, {inputs[0][v], inputs[1][v]}}; }
  };

  i64 per_row, run, stage, n_teams;
  char* partials;
  int team_bits, team_size = 1, lane = 0;
  // The team works on slice `index`, which is (sequence, j), and has one of its `n_pieces`.
  i64 team, index, sequence, j, first_row = 0, rows = 0, piece_number = 0, n_pieces = 0;
  // This thread's share of the piece.
  Cursor start = {}, step = {};
  int n_packs = 0;
  const T* inputs[2];
  bool has_other_input = false;
  mutable int n_reductions = 0;
  bool is_finished = false;

  DEVICE Streamed(SLICING)
      : per_row(per_row),
        run(run),
        stage(stage),
        n_teams(n_teams),
        partials(static_cast<char*>(partial_results)),
        team_bits(int(team_bits)) {
    join_team();
    // Slots lie `piece` packs apart down each column of slices. A long slice has a piece for each slot in it.
    i64 slot = team / per_row, packs = run / V;
    sequence = slot, j = team - slot * per_row, index = team;
    if (team >= n_teams) return;
    if (stage != WHOLE_SLICES) {
      i64 row = slot * piece / packs;
      sequence = offsets ? sequence_of(row, offsets, n_slices / per_row) : row / length;
      index = sequence * per_row + j;
    }
    first_row = offsets ? offsets[sequence] : sequence * length;
    rows = offsets ? offsets[sequence + 1] - first_row : length;
    i64 size = rows * packs, begin = 0, end = size;
    bool is_long = size > piece;
    if (is_long == (stage == WHOLE_SLICES)) return;
    n_pieces = 1;
    if (is_long) {
      i64 first_slot = (first_row * packs + piece - 1) / piece;
      piece_number = slot - first_slot;
      n_pieces = (first_row * packs + size + piece - 1) / piece - first_slot;
      // Pieces begin at multiples of the team's size, which keeps a warp's loads within few cache lines.
      i64 share = ((size + n_pieces - 1) / n_pieces + team_size - 1) & -i64(team_size);
      begin = at_most(piece_number * share, size), end = at_most(begin + share, size);
    }
    take_share(begin, end);
  }

  DEVICE void join_team() {
    int team_in_block = 0, teams = 1;
#pragma unroll
    for (int bit = 1; bit < THREADS; bit *= 2) {
      bool is_set = threadIdx.x & bit;
      if (team_bits & bit)
        lane += is_set * team_size, team_size *= 2;
      else
        team_in_block += is_set * teams, teams *= 2;
    }
    team = i64(blockIdx.x) * teams + team_in_block;
  }

  // The team's threads take turns at the slice's packs from `begin` to `end`.
  DEVICE void take_share(i64 begin, i64 end) {
    i64 width = per_row * run, packs = run / V, first = begin + lane, rows_before = first / packs;
    start.row = first_row + rows_before;
    start.column = Column(j * run + (first - rows_before * packs) * V);
    start.at = start.row * width + start.column;
    step.row = team_size / Column(packs);
    step.column = Column(team_size - step.row * packs) * V;
    step.at = step.row * width + step.column;
    n_packs = (int(end - first) + team_size - 1) / team_size;
  }

  DEVICE void advance(Cursor& cursor) const {
    cursor.at += step.at, cursor.row += step.row, cursor.column += step.column;
    if (cursor.column >= Column((j + 1) * run))
      cursor.at += (per_row - 1) * run, cursor.row++, cursor.column -= Column(run);
  }

  // A team takes one slice only. One without work still joins in its block's reductions.
  DEVICE bool block_has_work() const { return !is_finished; }
  DEVICE void next() { is_finished = true; }
  DEVICE bool has_work() const { return n_pieces > 0; }
  DEVICE bool has_all_results() const { return stage == WHOLE_SLICES || n_reductions <= stage; }
  DEVICE bool is_leader() const { return lane == 0 && piece_number == 0 && has_work() && has_all_results(); }
  DEVICE i64 size() const { return rows * run; }
  DEVICE i64 position(const Place& place) const { return place.pack.at + place.v; }

  // The input is a template argument because a variable index would move the packs out of registers.
  template <int INPUT>
  struct Reader {
    DEVICE Wide<T> operator[](const Place& place) const { return widen(place.inputs[INPUT]); }
  };
  // A kernel reads one array, and perhaps one other. Each later pass loads them.
  DEVICE Reader<0> read(const T* X) {
    inputs[0] = X;
    return {};
  }
  DEVICE Reader<1> read_other(const T* X) {
    inputs[1] = X, has_other_input = true;
    return {};
  }
  DEVICE Wide<T> read_first(const T* X) const {
    return rows > 0 ? widen(X[(first_row * per_row + j) * run]) : 0;
  }

  template <class A>
  struct ChannelReader {
    const A* values;
    bool is_null;
    A otherwise;
    Column columns_each;
    DEVICE A operator[](const Place& place) const {
      // The values of a pack share one division, and count on from there.
      Column channel = place.pack.column / columns_each, within = place.pack.column - channel * columns_each;
      unrolled<V - 1>([&](int v) {
        if (v < place.v && ++within == columns_each) within = 0, channel++;
      });
      A value = values[channel];
      return is_null ? otherwise : value;
    }
  };
  template <class A>
  DEVICE ChannelReader<A> read_channels(const A* values, A otherwise, i64 columns_each) const {
    if (values) return {values, false, otherwise, Column(columns_each)};
    return {&PLACEHOLDER<A>, true, otherwise, Column(per_row * run)};
  }

  // Calls f(packs, n) for each round of this thread's packs. Those from the n-th on repeat the first,
  // so that no load has to wait behind a branch.
  template <class F>
  DEVICE void for_rounds(F f) const {
    Cursor cursor = start;
#pragma unroll 1
    for (int left = n_packs; left > 0; left -= IN_FLIGHT) {
      LoadedPack packs[IN_FLIGHT];
      Cursor first = cursor;
      unrolled<IN_FLIGHT>([&](int p) {
        Cursor own = first;
        if (p < left) own = cursor;
        packs[p].cursor = own;
        packs[p].inputs[0] = load_raw<V>(inputs[0] + own.at);
        packs[p].inputs[1] = has_other_input ? load_raw<V>(inputs[1] + own.at) : Pack<T, V>{};
        advance(cursor);
      });
      f(packs, left);
    }
  }

  // Gives every thread of the team the same bits, even if `combine` minds the order of its arguments.
  template <class A, class Combine>
  DEVICE A across_team(A x, Combine combine) const {
#pragma unroll 1
    for (int flip = 1; flip < WARP && flip <= team_bits; flip *= 2) {
      if (!(team_bits & flip)) continue;
      A other = from_other_lane(x, flip);
      bool is_second = threadIdx.x & flip;
      x = combine(is_second ? other : x, is_second ? x : other);
    }
    // The warps of a team are adjacent.
    int warp_bits = team_bits & -WARP;
    if (!warp_bits) return x;
    __shared__ A of_thread[THREADS];
    of_thread[threadIdx.x] = x;
    __syncthreads();
    const A* in_first_warp = of_thread + (threadIdx.x & ~warp_bits);
    x = in_first_warp[0];
#pragma unroll 1
    for (int offset = WARP; offset <= warp_bits; offset += WARP) x = combine(x, in_first_warp[offset]);
    __syncthreads();
    return x;
  }

  // Combines f(0) ... f(count - 1) within the team. This needs no stage.
  template <class A, class Combine, class F>
  DEVICE A reduce_range(i64 count, A result, Combine combine, F f) const {
#pragma unroll 4
    for (i64 k = lane; k < count; k += team_size) result = combine(result, f(k));
    return across_team(result, combine);
  }

  // Combines f(pack), where pack[v] is a place, over the whole slice.
  template <class A, class Combine, class F>
  DEVICE A reduce_packs(A identity, Combine combine, F f) const {
    static_assert(sizeof(A) <= PARTIAL_BYTES);
    int number = n_reductions++;
    auto partial = [&](i64 piece) -> A& {
      A* of_teams = reinterpret_cast<A*>(partials + number * n_teams * PARTIAL_BYTES);
      return of_teams[team + (piece - piece_number) * per_row];
    };
    if (number < stage) return reduce_range(n_pieces, identity, combine, partial);
    if (stage != WHOLE_SLICES && number > stage) return identity;
    A result = identity;
    for_rounds([&](const LoadedPack* packs, int n) {
      // Each round is combined apart, which keeps the rounding error of a long sum small.
      A round = f(packs[0]);
      unrolled<IN_FLIGHT - 1>([&](int p) {
        A term = f(packs[p + 1]);
        round = combine(round, p + 1 < n ? term : identity);
      });
      result = combine(result, round);
    });
    result = across_team(result, combine);
    if (number == stage && lane == 0 && has_work()) partial(piece_number) = result;
    return result;
  }

  template <class A, class Combine, class F>
  DEVICE A reduce(A identity, Combine combine, F f) const {
    return reduce_packs(identity, combine, [&](const LoadedPack& pack) {
      A result = f(pack[0]);
      unrolled<V - 1>([&](int v) { result = combine(result, A(f(pack[v + 1]))); });
      return result;
    });
  }

  template <class F>
  DEVICE void write(T* Y, F f) const {
    if (!has_all_results()) return;
    for_rounds([&](const LoadedPack* packs, int n) {
      Pack<T, V> results[IN_FLIGHT];
      unrolled<IN_FLIGHT * V>([&](int i) { results[i / V][i % V] = narrow<T>(f(packs[i / V][i % V])); });
      unrolled<IN_FLIGHT>([&](int p) {
        // Indexing by packs shows the compiler that the address is aligned, so it stores them whole.
        if (p < n) reinterpret_cast<Pack<T, V>*>(Y)[u64(packs[p].cursor.at) / V] = results[p];
      });
    });
  }
};
