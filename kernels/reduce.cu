// Sums, means and maxima over the rows of each sequence: X (rows, width) -> Y (sequences, width).
//
// Sequences are cut into chunks of CHUNK rows and each chunk gets a block, so uneven lengths still fill
// the card. In a block, x runs along the row, V columns to a thread, and the threads in y share the rows.
// A sequence of several chunks leaves a partial result for each, and `merge_chunks` combines them in order.
//
// Where most sequences are too short to occupy a block, their first chunks get a thread for each V columns
// instead, in a launch of their own. The blocks then take only the later chunks.
#include "reductions.cuh"
#include "tiles.cuh"

// Long enough that partial results add under 2% of traffic, and short enough to even out the load.
constexpr i64 CHUNK = 128;
constexpr int MAX_THREADS = 256;

struct Chunk {
  i64 slot;                     // -1 for a first chunk
  i64 sequence, start, length;  // of the whole sequence
  i64 begin, end;               // of the chunk, counted from the sequence's start
  bool exists;
};

// There is a block for each sequence's first chunk, and n_slots for the later chunks of long sequences: slot
// t takes the one that begins in rows [t * CHUNK, (t + 1) * CHUNK), of which there is at most one. The two
// kinds alternate, so that the card has work while the slots search. A grid of only n_slots blocks leaves out
// the first chunks. Null offsets mean one sequence of all rows.
DEVICE Chunk find_chunk(const i64* offsets, i64 n_sequences, i64 rows, i64 n_slots) {
  Chunk chunk;
  i64 block = blockIdx.x, pairs = at_most(n_slots, gridDim.x - n_slots);
  bool is_first = block < 2 * pairs ? block % 2 : pairs == n_slots;
  i64 number = block < 2 * pairs ? block / 2 : block - pairs;
  chunk.slot = is_first ? -1 : number;
  chunk.sequence = is_first ? number : sequence_of(number * CHUNK, offsets, n_sequences);
  chunk.start = offsets ? offsets[chunk.sequence] : 0;
  chunk.length = offsets ? offsets[chunk.sequence + 1] - chunk.start : rows;
  chunk.begin = is_first ? 0 : (number - chunk.start / CHUNK) * CHUNK;
  chunk.end = at_most(chunk.begin + CHUNK, chunk.length);
  chunk.exists = is_first || (chunk.begin > 0 && chunk.begin < chunk.length);
  return chunk;
}

DEVICE Chunk first_chunk(const i64* offsets, i64 sequence) {
  i64 start = offsets[sequence], length = offsets[sequence + 1] - start;
  return {-1, sequence, start, length, 0, at_most(length, CHUNK), true};
}

// The items that a thread takes: the one at `first`, and every `step`th after it.
struct Share {
  int first, step;
};
DEVICE Share share_down_block() { return {int(threadIdx.y), int(blockDim.y)}; }

// Calls use(items[i * stride], i) for a share of [0, count), with several reads in flight.
template <class Item, class Use>
DEVICE void for_share(Share share, int count, const Item* items, i64 stride, Use use) {
  constexpr int IN_FLIGHT = 8;
  const int step = share.step;
  i64 at = share.first * stride;
#pragma unroll 1
  for (int first = share.first; first < count; first += IN_FLIGHT * step) {
    Item read[IN_FLIGHT];
    unrolled<IN_FLIGHT>([&](int i) {
      if (first + i * step < count) read[i] = load_once(items + at);
      at += step * stride;
    });
    unrolled<IN_FLIGHT>([&](int i) {
      if (first + i * step < count) use(read[i], first + i * step);
    });
  }
}

// For this thread's columns: gathers a state in every thread, merges the states down y, and hands
// the result to the thread at the top.
template <class State, int V, class Gather, class Emit>
DEVICE void reduce_columns(i64 first_column, i64 width, Gather gather, Emit emit) {
  __shared__ State states[MAX_THREADS];
  i64 column = first_column + (i64(blockIdx.y) * blockDim.x + threadIdx.x) * V;
  State state;
  state.clear();
  if (column < width) gather(state, column);
  states[threadIdx.y * blockDim.x + threadIdx.x] = state;
  __syncthreads();
  if (threadIdx.y != 0 || column >= width) return;
#pragma unroll 1
  for (u32 y = 1; y < blockDim.y; y++) state.merge(states[y * blockDim.x + threadIdx.x]);
  emit(state, column);
}

template <int V, class State, class T>
DEVICE void add_rows(State& state, const T* X, const Chunk& chunk, Share share, i64 width, i64 column) {
  auto first = reinterpret_cast<const Pack<T, V>*>(X + (chunk.start + chunk.begin) * width + column);
  for_share(share, int(chunk.end - chunk.begin), first, u64(width) / V,
            [&](const Pack<T, V>& values, int row) {
              Pack<Wide<T>, V> wide;
              unrolled<V>([&](int v) { wide[v] = widen(values[v]); });
              state.add(wide, i32(chunk.begin) + row, chunk.length);
            });
}

// `partials` has two rows of states for each slot. A sequence of several chunks covers at least half as many
// slots as it has chunks, so its partial results fit one after the other from this row on.
DEVICE i64 first_partial_row(i64 start) { return 2 * (start / CHUNK); }

// Where a chunk's result goes: into the outputs if it is the whole sequence, and otherwise into `partials`.
struct Destination {
  i64 sequence, length, partial_row;
  DEVICE explicit Destination(const Chunk& chunk)
      : sequence(chunk.sequence),
        length(chunk.length),
        partial_row(first_partial_row(chunk.start) + chunk.begin / CHUNK) {}

  template <int V, class State, class T>
  DEVICE void put(State& state, T* Y, i32* which, void* partials, i64 width, i64 column) const {
    if (length <= CHUNK) return state.finish(Y, which, sequence * width + column, length);
    static_cast<State*>(partials)[(partial_row * width + column) / V] = state;
  }
};

// A thread takes V columns of one sequence's first chunk.
template <template <class, int> class Reduction, class T, int V>
__global__ void __launch_bounds__(MAX_THREADS) reduce_short(T* Y, i32* which, void* partials, const T* X,
                                                            const i64* offsets, i64 n_sequences, i64 width) {
  if (thread_row() >= n_sequences) return;
  Chunk chunk = first_chunk(offsets, thread_row());
  for_thread_columns<V>(width, [&](i64 column) {
    Reduction<Wide<T>, V> state;
    state.clear();
    add_rows<V>(state, X, chunk, Share{0, 1}, width, column);
    Destination(chunk).put<V>(state, Y, which, partials, width, column);
  });
}

// A block takes one chunk. Unless `merges` is null, merges[slot] gets the sequence whose second chunk is in
// the slot, or -1.
// The launch bounds fit as many blocks on a multiprocessor as can be had without spilling registers.
template <template <class, int> class Reduction, class T, int V>
__global__ void __launch_bounds__(MAX_THREADS, V > 4 ? 3 : 4)
    reduce_chunks(T* Y, i32* which, void* partials, i64* merges, const T* X, const i64* offsets,
                  i64 n_sequences, i64 rows, i64 width, i64 n_slots, i64 first_column) {
  using State = Reduction<Wide<T>, V>;
  Chunk chunk = find_chunk(offsets, n_sequences, rows, n_slots);
  if (merges && chunk.slot >= 0 && blockIdx.y + threadIdx.x + threadIdx.y == 0)
    merges[chunk.slot] = chunk.exists && chunk.begin == CHUNK ? chunk.sequence : -1;
  if (!chunk.exists) return;
  Destination destination(chunk);
  reduce_columns<State, V>(
      first_column, width,
      [&](State& state, i64 column) { add_rows<V>(state, X, chunk, share_down_block(), width, column); },
      [&](State& state, i64 column) { destination.put<V>(state, Y, which, partials, width, column); });
}

// Finishes the sequences of several chunks. There is a block for each entry of `merges`, or if that is null,
// for each sequence.
template <template <class, int> class Reduction, class T, int V>
__global__ void __launch_bounds__(MAX_THREADS)
    merge_chunks(T* Y, i32* which, const void* partials, const i64* merges, const i64* offsets, i64 rows,
                 i64 width, i64 first_column) {
  using State = Reduction<Wide<T>, V>;
  i64 sequence = merges ? merges[blockIdx.x] : blockIdx.x;
  if (sequence < 0) return;
  i64 start = offsets ? offsets[sequence] : 0, length = offsets ? offsets[sequence + 1] - start : rows;
  if (length <= CHUNK) return;
  reduce_columns<State, V>(
      first_column, width,
      [&](State& state, i64 column) {
        auto first = static_cast<const State*>(partials) + (first_partial_row(start) * width + column) / V;
        for_share(share_down_block(), int((length + CHUNK - 1) / CHUNK), first, u64(width) / V,
                  [&](const State& partial, int) { state.merge(partial); });
      },
      [&](State& state, i64 column) { state.finish(Y, which, sequence * width + column, length); });
}

// What a row of dX is made from. Pack p of the tile comes from pack `shift` + p of dY.
struct Source {
  i64 shift, position, length;
};

// The backward passes only write, so they go by tiles of dX. `gradient(at, source)` is given a place in dY.
template <int V, int PACKS, class T, class Gradient>
DEVICE void spread(T* dX, const i64* offsets, i64 n_sequences, i64 rows, i64 width, Gradient gradient) {
  Tile<V, PACKS> tile(rows, u64(width) / V);
  const Source* sources = tile.describe_rows(offsets, n_sequences, [&](TileRow row) {
    return Source{row.sequence * tile.row_packs - row.start, row.position, row.length};
  });
  Pack<T, V> packs[PACKS];
  unrolled<PACKS>([&](int k) {
    Source source = sources[tile.row(tile.pack(k))];
    packs[k] = gradient((source.shift + tile.pack(k)) * V, source);
  });
  tile.write(dX, packs);
}

template <class T, int V, bool MEAN, int PACKS>
__global__ void __launch_bounds__(TILE_THREADS, TILES_AT_ONCE)
    backprop_reduce_sum(T* dX, const T* dY, const i64* offsets, i64 n_sequences, i64 rows, i64 width) {
  spread<V, PACKS>(dX, offsets, n_sequences, rows, width, [&](i64 at, Source source) {
    Pack<T, V> values = load_raw<V>(dY + at);
    if constexpr (MEAN) {
      Wide<T> length = source.length, inverse = fast_inverse(length);
      // A reciprocal and one correction round as a division does, which would make this compute-bound.
      unrolled<V>([&](int v) {
        Wide<T> quotient = widen(values[v]) * inverse, rest = fma(-quotient, length, widen(values[v]));
        values[v] = narrow<T>(rest == rest ? fma(rest, inverse, quotient) : quotient);
      });
    }
    return values;
  });
}

template <class T, int V, class I, int PACKS>
__global__ void __launch_bounds__(TILE_THREADS, TILES_AT_ONCE)
    backprop_reduce_max(T* dX, const T* dY, const I* which, const i64* offsets, i64 n_sequences, i64 rows,
                        i64 width) {
  spread<V, PACKS>(dX, offsets, n_sequences, rows, width, [&](i64 at, Source source) {
    Pack<T, V> values = load_raw<V>(dY + at);
    Pack<I, V> winners = load_raw<V>(which + at);
    unrolled<V>([&](int v) { values[v] = i64(winners[v]) == source.position ? values[v] : T{}; });
    return values;
  });
}

// Reports an entry of which (sequences, width) that lies outside its sequence.
template <class I, int V, class Length>
__global__ void check_which(Report* report, const I* which, const Length* lengths, i64 n_sequences,
                            i64 width) {
  i64 sequence = thread_row();
  if (sequence >= n_sequences) return;
  i64 length = to_index(lengths[sequence]);
  for_thread_columns<V>(width, [&](i64 column) {
    auto rows = load_raw<V>(which + sequence * width + column);
    unrolled<V>([&](int v) {
      if (to_index(rows[v]) < 0 || to_index(rows[v]) >= length) report->reject(rows[v]);
    });
  });
}
