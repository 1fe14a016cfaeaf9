// The recurrence of one LSTM layer. `gemm` does the products that no earlier step affects, for all rows at
// once. In every kernel here, blockIdx.y is the direction.
//
// Y, its gradient and the states that training keeps are (rows, directions, width). The gates and their
// gradients are (rows, directions, GATES, width). The first states are (directions, width).
#include "activations.cuh"
#include "schedule.cuh"

enum Gate { FORGET, INPUT, OUTPUT, CELL, GATES };

template <class T>
using Gates = Pack<T, GATES>;

// One hidden unit's value for each gate. They lie `width` apart.
template <class T>
DEVICE Gates<T> load_gates(const T* first, i64 width) {
  Gates<T> gates;
  unrolled<GATES>([&](int g) { gates[g] = first[g * width]; });
  return gates;
}
template <class T>
DEVICE void store_gates(T* first, i64 width, Gates<T> gates) {
  unrolled<GATES>([&](int g) { first[g * width] = gates[g]; });
}

// This direction's part of a layer's flat parameters, or of their gradient. The input weights come first.
template <class T>
struct Parameters {
  T *input_bias, *hidden_weights, *hidden_bias;

  DEVICE Parameters(T* of_layer, i64 n_inputs, i64 width)
      : input_bias(of_layer + GATES * width * (blockIdx.y * (n_inputs + width + 2) + n_inputs)),
        hidden_weights(input_bias + GATES * width),
        hidden_bias(hidden_weights + GATES * width * width) {}
};

template <class T>
DEVICE Gates<T> total_bias(Parameters<const T> parameters, i64 unit, i64 width) {
  Gates<T> bias = load_gates(parameters.input_bias + unit, width);
  bias += load_gates(parameters.hidden_bias + unit, width);
  return bias;
}

// Where one hidden unit has its values at one step of one sequence.
struct Place {
  i64 state, gates, width;
};

// The second direction starts at the sequence's end, so both directions last the same number of steps.
DEVICE Place place_of(Schedule schedule, i64 sequence, i64 step, i64 unit, i64 width) {
  i64 time = blockIdx.y ? schedule.lengths[sequence] - 1 - step : step;
  i64 run = schedule.row(sequence, time) * gridDim.y + blockIdx.y;
  return {run * width + unit, run * GATES * width + unit, width};
}

// Advances a unit's hidden state and cell, given all that its gates add up. Unless `H_before` is null, it
// keeps the activated gates and the old states for the backward pass.
template <class T>
DEVICE void advance(T& hidden, T& cell, Gates<T> sums, Place at, T* Y, T* gates, T* H_before, T* C_before) {
  Gates<T> gate;
  unrolled<GATES>([&](int g) { gate[g] = g == CELL ? tanh(sums[g]) : logistic(sums[g]); });
  if (H_before) {
    store_gates(gates + at.gates, at.width, gate);
    H_before[at.state] = hidden, C_before[at.state] = cell;
  }
  cell = gate[FORGET] * cell + gate[INPUT] * gate[CELL];
  Y[at.state] = hidden = gate[OUTPUT] * tanh(cell);
}

// Writes and returns the gradient of a unit's gates, given what the following step passed back for its
// hidden state and cell. `d_cell` moves one step back.
template <class T>
DEVICE Gates<T> retreat(T d_hidden, T& d_cell, Place at, T* d_gates, const T* dY, const T* gates,
                        const T* C_before) {
  Gates<T> gate = load_gates(gates + at.gates, at.width), d_sums;
  T before = C_before[at.state], squashed = tanh(gate[FORGET] * before + gate[INPUT] * gate[CELL]);
  d_hidden += dY[at.state];
  d_cell += d_hidden * gate[OUTPUT] * TanhSlope<T>().value(squashed);
  SigmoidSlope<T> slope;
  d_sums[FORGET] = d_cell * before * slope.value(gate[FORGET]);
  d_sums[INPUT] = d_cell * gate[CELL] * slope.value(gate[INPUT]);
  d_sums[OUTPUT] = d_hidden * squashed * slope.value(gate[OUTPUT]);
  d_sums[CELL] = d_cell * gate[INPUT] * TanhSlope<T>().value(gate[CELL]);
  d_cell *= gate[FORGET];
  store_gates(d_gates + at.gates, at.width, d_sums);
  return d_sums;
}

// ALL STEPS IN ONE LAUNCH. Sequences are independent, so a block takes a tile of them from end to end, and
// each weight that it reads serves the whole tile. Apart from the product with the hidden weights, a thread
// has one unit of one sequence.
constexpr int TILE = GATES;
// Shared memory and the size of a block set this limit. It matches ops/lstm_steps.py.
template <class T>
constexpr int WIDEST = 1024 / sizeof(T);

// In the forward pass a warp has UNITS units, and its lanes are TILE parts of UNITS each. In the product,
// part p takes the inputs p, p + TILE and so on, for all gates and sequences: two loads then feed 16
// multiplications.
constexpr int UNITS = WARP / TILE;
// Wide layers' weights come from the L2 cache, so each thread has this many loads under way at once.
constexpr int BURST = 4;
// The width is padded with zeros to whole bursts. This matches ops/lstm_steps.py.
DEVICE int padded_width(i64 width) {
  return (int(width) + TILE * BURST - 1) / (TILE * BURST) * (TILE * BURST);
}

// Puts the hidden weights in the order in which `lstm_sequences` reads them: `arranged` is (directions,
// warps, padded width / TILE, lanes, GATES). A thread writes one lane's gates.
template <class T>
__global__ void arrange_hidden_weights(T* arranged, const T* params, i64 n_inputs, i64 width) {
  int i = int(thread_index()), padded = padded_width(width);
  if (i >= padded * padded) return;
  int unit = i / (UNITS * padded) * UNITS + i % UNITS, input = i / UNITS % padded;
  const T* weights = Parameters<const T>(params, n_inputs, width).hidden_weights;
  Gates<T> gates = {};
  if (unit < width && input < width) gates = load_gates(weights + unit * width + input, width * width);
  store_raw<GATES>(arranged + (blockIdx.y * padded * padded + i) * GATES, gates);
}

// The product for this thread's unit and sequence. `weights` and `hiddens` point at the thread's first.
// In part p, entry s of a pack of `hiddens` belongs to sequence s ^ p, so the part's own sequence is always
// entry 0 and no register is picked by a variable.
template <class T>
DEVICE Gates<T> hidden_product(const T* weights, const Pack<T, TILE>* hiddens, int n_terms) {
  Gates<T> sums[TILE] = {};
#pragma unroll 1
  for (int first = 0; first < n_terms; first += BURST) {
    Gates<T> burst[BURST];
    const T* from = weights + first * WARP * GATES;
    unrolled<BURST>([&](int i) { burst[i] = load_raw<GATES>(from + i * WARP * GATES); });
    unrolled<BURST>([&](int i) {
      Pack<T, TILE> hidden = hiddens[(first + i) * TILE];
      unrolled<TILE>([&](int s) { unrolled<GATES>([&](int g) { sums[s][g] += burst[i][g] * hidden[s]; }); });
    });
  }
  // Adding in pairs gives a sequence the same bits in any part.
  unrolled<GATES>([&](int g) {
    sums[0][g] += __shfl_xor_sync(ALL_LANES, sums[1][g], UNITS);
    sums[2][g] += __shfl_xor_sync(ALL_LANES, sums[3][g], UNITS);
    sums[0][g] += __shfl_xor_sync(ALL_LANES, sums[2][g], 2 * UNITS);
  });
  return sums[0];
}

// `gates` comes in as the product of the input and its weights.
template <class T>
__global__ void __launch_bounds__(TILE* WIDEST<T>, 1)
    lstm_sequences(T* Y, T* gates, T* H_before, T* C_before, const T* first_hidden, const T* first_cells,
                   const T* arranged, const T* params, i64 n_inputs, i64 width, const i64* table,
                   i64 n_sequences) {
  // Steps take turns at two copies, so that one barrier a step is enough.
  __shared__ Pack<T, TILE> hiddens[2][WIDEST<T>];
  Schedule schedule(table, n_sequences);
  int padded = padded_width(width), warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  int unit = warp * UNITS + lane % UNITS, part = lane / UNITS;
  i64 first = i64(blockIdx.x) * TILE, sequence = first + part, longest = schedule.lengths[first], length = 0;
  const T* weights = arranged + ((blockIdx.y * padded + warp * UNITS) * padded + lane) * GATES;
  Gates<T> bias = {};
  T hidden = 0, cell = 0;
  if (sequence < n_sequences && unit < width) {
    length = schedule.lengths[sequence];
    bias = total_bias(Parameters<const T>(params, n_inputs, width), unit, width);
    hidden = first_hidden[blockIdx.y * width + unit], cell = first_cells[blockIdx.y * width + unit];
  }
  for (i64 step = 0; step < longest; step++) {
    Place at = {};
    Gates<T> sums = {};
    // These loads come first, so that they arrive during the product.
    if (step < length) {
      at = place_of(schedule, sequence, step, unit, width);
      sums = load_gates(gates + at.gates, width);
    }
    bool is_odd = step & 1;
    hiddens[is_odd][unit][part ^ unit % TILE] = hidden;
    __syncthreads();
    Gates<T> product = hidden_product(weights, hiddens[is_odd] + part, padded / TILE);
    if (step >= length) continue;
    unrolled<GATES>([&](int g) { sums[g] += product[g] + bias[g]; });
    advance(hidden, cell, sums, at, Y, gates, H_before, C_before);
  }
}

// In the backward pass a block is (width, GATES) threads, and x is the unit. In the product, y is the gate,
// and in the rest of a step it is the sequence.

// For each sequence s, products[s][unit] is the sum over k of inputs[k][s] * square[k][unit].
template <class T>
DEVICE void multiply_tile(T (*products)[WIDEST<T>], const Pack<T, TILE>* inputs, const T* square, int width) {
  Pack<T, TILE> sums = {};
  // Many loads have to be under way at once. The launch bounds ask for one block to a multiprocessor, which
  // leaves registers for them.
#pragma unroll 16
  for (int k = 0; k < width; k++) {
    T weight = square[k * width + threadIdx.x];
    Pack<T, TILE> input = inputs[k];
    unrolled<TILE>([&](int s) { sums[s] += weight * input[s]; });
  }
  unrolled<TILE>([&](int s) { products[s][threadIdx.x] = sums[s]; });
}

template <class T>
__global__ void __launch_bounds__(GATES* WIDEST<T>, 1)
    backprop_lstm_sequences(T* d_gates, const T* dY, const T* gates, const T* C_before, const T* params,
                            i64 n_inputs, i64 width, const i64* table, i64 n_sequences) {
  __shared__ Pack<T, TILE> d_tile[GATES][WIDEST<T>];
  __shared__ T products[GATES][TILE][WIDEST<T>];
  Schedule schedule(table, n_sequences);
  int unit = threadIdx.x, y = threadIdx.y;
  i64 first = i64(blockIdx.x) * TILE, sequence = first + y, longest = schedule.lengths[first];
  i64 length = sequence < n_sequences ? schedule.lengths[sequence] : 0;
  const T* square = Parameters<const T>(params, n_inputs, width).hidden_weights + y * width * width;
  T d_hidden = 0, d_cell = 0;
  for (i64 step = longest - 1; step >= 0; step--) {
    Gates<T> d_sums = {};
    if (step < length) {
      Place at = place_of(schedule, sequence, step, unit, width);
      d_sums = retreat(d_hidden, d_cell, at, d_gates, dY, gates, C_before);
    }
    unrolled<GATES>([&](int g) { d_tile[g][unit][y] = d_sums[g]; });
    __syncthreads();
    multiply_tile(products[y], d_tile[y], square, width);
    __syncthreads();
    d_hidden = 0;
    if (step < length) unrolled<GATES>([&](int g) { d_hidden += products[g][y][unit]; });
  }
}

// ONE STEP IN A LAUNCH, for the first `n_running` sequences, with `gemm` between the launches. A thread takes
// one unit of one sequence. The states H and C are (directions, n_sequences, width), and advance in place.
// `products` is (directions, n_sequences, GATES, width), and holds H times the hidden weights.
template <class T>
__global__ void lstm_step(T* Y, T* gates, T* H_before, T* C_before, T* H, T* C, const T* products,
                          const T* params, i64 n_inputs, i64 width, const i64* table, i64 n_sequences,
                          i64 step, i64 n_running) {
  i64 sequence = thread_index() / width, unit = thread_index() % width;
  if (sequence >= n_running) return;
  i64 run = blockIdx.y * n_sequences + sequence, state = run * width + unit;
  Place at = place_of(Schedule(table, n_sequences), sequence, step, unit, width);
  Gates<T> sums = load_gates(products + run * GATES * width + unit, width);
  sums += total_bias(Parameters<const T>(params, n_inputs, width), unit, width);
  sums += load_gates(gates + at.gates, width);
  advance(H[state], C[state], sums, at, Y, gates, H_before, C_before);
}

// `d_products` gets the step's rows of `d_gates` side by side, for `gemm` to make the next dH from.
template <class T>
__global__ void backprop_lstm_step(T* d_gates, const T* dY, const T* gates, const T* C_before, const T* dH,
                                   T* dC, T* d_products, i64 width, const i64* table, i64 n_sequences,
                                   i64 step, i64 n_running) {
  i64 sequence = thread_index() / width, unit = thread_index() % width;
  if (sequence >= n_running) return;
  i64 run = blockIdx.y * n_sequences + sequence, state = run * width + unit;
  Place at = place_of(Schedule(table, n_sequences), sequence, step, unit, width);
  Gates<T> d_sums = retreat(dH[state], dC[state], at, d_gates, dY, gates, C_before);
  store_gates(d_products + run * GATES * width + unit, width, d_sums);
}

// Adds `sums` (directions, GATES, width) to the gradients of both biases. A thread takes one value.
template <class T>
__global__ void add_bias_gradients(T* d_params, const T* sums, i64 n_inputs, i64 width) {
  i64 i = thread_index();
  if (i >= GATES * width) return;
  Parameters<T> gradients(d_params, n_inputs, width);
  T sum = sums[blockIdx.y * GATES * width + i];
  gradients.input_bias[i] += sum, gradients.hidden_bias[i] += sum;
}
