// Sums, means and maxima over the rows of each sequence: X (rows, width) -> Y (sequences, width).
//
// Sequences are cut into chunks of CHUNK rows and each chunk gets a block, so uneven lengths still fill
// the card. In a block, x runs along the row, V columns to a thread, and the threads in y share the rows.
// A sequence of several chunks leaves a partial result for each, and `merge_chunks` combines them in order.
//
// Where most sequences are too short to occupy a block, their first chunks get a thread for each V columns
// instead, in a launch of their own. The blocks then take only the later chunks.
#include "reductions.cuh"
#include "sequences.cuh"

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

// Calls use(read(i), i) for a share of [0, count), with several reads in flight.
template <class Read, class Use>
DEVICE void for_share(Share share, int count, Read read, Use use) {
  constexpr int IN_FLIGHT = 8;
  const int step = share.step;
#pragma unroll 1
  for (int first = share.first; first < count; first += IN_FLIGHT * step) {
    decltype(read(0)) items[IN_FLIGHT];
    unrolled<IN_FLIGHT>([&](int i) {
      if (first + i * step < count) items[i] = read(first + i * step);
    });
    unrolled<IN_FLIGHT>([&](int i) {
      if (first + i * step < count) use(items[i], first + i * step);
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
  const T* first = X + (chunk.start + chunk.begin) * width + column;
  for_share(
      share, int(chunk.end - chunk.begin), [&](int row) { return load<V>(first + row * width); },
      [&](Pack<Wide<T>, V> values, int row) { state.add(values, i32(chunk.begin) + row, chunk.length); });
}

// Where a chunk's result goes: into the outputs if it is the whole sequence, and otherwise into `partials`.
// That has two rows of states per slot: the slot's chunk, and the first chunk of a sequence whose second
// chunk is in the slot.
struct Destination {
  i64 sequence, length, partial_row;
  DEVICE explicit Destination(const Chunk& chunk)
      : sequence(chunk.sequence),
        length(chunk.length),
        partial_row(chunk.begin > 0 ? 2 * chunk.slot : 2 * (chunk.start / CHUNK + 1) + 1) {}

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

// A block takes one chunk. merges[slot] names the sequence whose second chunk is in the slot, or is -1.
template <template <class, int> class Reduction, class T, int V>
__global__ void __launch_bounds__(MAX_THREADS)
    reduce_chunks(T* Y, i32* which, void* partials, i64* merges, const T* X, const i64* offsets,
                  i64 n_sequences, i64 rows, i64 width, i64 n_slots, i64 first_column) {
  using State = Reduction<Wide<T>, V>;
  Chunk chunk = find_chunk(offsets, n_sequences, rows, n_slots);
  if (chunk.slot >= 0 && blockIdx.y + threadIdx.x + threadIdx.y == 0)
    merges[chunk.slot] = chunk.exists && chunk.begin == CHUNK ? chunk.sequence : -1;
  if (!chunk.exists) return;
  Destination destination(chunk);
  reduce_columns<State, V>(
      first_column, width,
      [&](State& state, i64 column) { add_rows<V>(state, X, chunk, share_down_block(), width, column); },
      [&](State& state, i64 column) { destination.put<V>(state, Y, which, partials, width, column); });
}

// One block per slot. The one that holds a sequence's second chunk finishes that sequence.
template <template <class, int> class Reduction, class T, int V>
__global__ void __launch_bounds__(MAX_THREADS)
    merge_chunks(T* Y, i32* which, const void* partials, const i64* merges, const i64* offsets, i64 rows,
                 i64 width, i64 first_column) {
  using State = Reduction<Wide<T>, V>;
  i64 slot = blockIdx.x, sequence = merges[slot];
  if (sequence < 0) return;
  i64 length = offsets ? offsets[sequence + 1] - offsets[sequence] : rows;
  reduce_columns<State, V>(
      first_column, width,
      [&](State& state, i64 column) {
        auto read = [&](i64 chunk) {
          i64 partial_row = chunk > 0 ? 2 * (slot + chunk - 1) : 2 * slot + 1;
          return static_cast<const State*>(partials)[(partial_row * width + column) / V];
        };
        for_share(share_down_block(), int((length + CHUNK - 1) / CHUNK), read,
                  [&](const State& partial, i64) { state.merge(partial); });
      },
      [&](State& state, i64 column) { state.finish(Y, which, sequence * width + column, length); });
}

// The backward passes only write, so a chunk is swept in address order, from the start of a cache line:
// whatever the width, stores then fill whole sectors. Blocks in y share a chunk.
// `gradient(at, chunk, row)` is given the place of the sequence's pack in dY, and the row within the
// sequence.
template <class T, int V, class Gradient>
DEVICE void spread_chunk(T* dX, const i64* offsets, i64 n_sequences, i64 rows, i64 width, i64 n_slots,
                         Gradient gradient) {
  constexpr int LINE_PACKS = 128 / (V * sizeof(T));
  Chunk chunk = find_chunk(offsets, n_sequences, rows, n_slots);
  if (!chunk.exists) return;
  i64 packs = u64(width) / V, first = (chunk.start + chunk.begin) * packs;
  u32 stride = gridDim.y * blockDim.x,
      place = (blockIdx.y * blockDim.x + threadIdx.x + stride - u32(first) % LINE_PACKS) % stride;
  // A 32-bit division is several times cheaper. Rows that it cannot measure are longer than the stride.
  u32 divisor = u32(at_most(packs, 0xffffffffll));
  i64 row = chunk.begin + place / divisor, column = place % divisor;
  T* target = dX + (first + place) * V;
#pragma unroll 4
  for (; row < chunk.end; target += i64(stride) * V) {
    store<V>(target, gradient(chunk.sequence * width + column * V, chunk, row));
    row += stride / divisor, column += stride % divisor;
    if (column >= packs) column -= packs, row++;
  }
}

// With SHORT, a thread takes V columns of one sequence's first chunk. Otherwise a block takes a chunk.
template <class T, int V, bool SHORT, class Gradient>
DEVICE void spread(T* dX, const i64* offsets, i64 n_sequences, i64 rows, i64 width, i64 n_slots,
                   Gradient gradient) {
  if constexpr (SHORT) {
    if (thread_row() >= n_sequences) return;
    Chunk chunk = first_chunk(offsets, thread_row());
    for_thread_columns<V>(width, [&](i64 column) {
      for (i64 row = 0; row < chunk.end; row++)
        store<V>(dX + (chunk.start + row) * width + column,
                 gradient(chunk.sequence * width + column, chunk, row));
    });
  } else {
    spread_chunk<T, V>(dX, offsets, n_sequences, rows, width, n_slots, gradient);
  }
}

template <class T, int V, bool MEAN, bool SHORT>
__global__ void backprop_reduce_sum(T* __restrict__ dX, const T* __restrict__ dY, const i64* offsets,
                                    i64 n_sequences, i64 rows, i64 width, i64 n_slots) {
  spread<T, V, SHORT>(dX, offsets, n_sequences, rows, width, n_slots, [&](i64 at, const Chunk& chunk, i64) {
    auto values = load<V>(dY + at);
    if constexpr (MEAN) {
      Wide<T> length = chunk.length, inverse = fast_inverse(length);
      // A reciprocal and one correction round as a division does, which would make this compute-bound.
      unrolled<V>([&](int v) {
        Wide<T> quotient = values[v] * inverse, rest = fma(-quotient, length, values[v]);
        values[v] = rest == rest ? fma(rest, inverse, quotient) : quotient;
      });
    }
    return values;
  });
}

template <class T, int V, class I, bool SHORT>
__global__ void backprop_reduce_max(T* __restrict__ dX, const T* __restrict__ dY, const I* __restrict__ which,
                                    const i64* offsets, i64 n_sequences, i64 rows, i64 width, i64 n_slots) {
  spread<T, V, SHORT>(dX, offsets, n_sequences, rows, width, n_slots, [&](i64 at, const Chunk&, i64 row) {
    auto values = load<V>(dY + at);
    auto winners = load_raw<V>(which + at);
    unrolled<V>([&](int v) { values[v] = i64(winners[v]) == row ? values[v] : 0; });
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
