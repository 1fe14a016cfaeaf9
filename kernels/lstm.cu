// One time step of one LSTM layer, for `n` sequences. `gemm` does the products. One thread per hidden unit.
// The step's rows of the packed batch begin at `first`. A row of `gates` is (forget, input, output, cell),
// each `width` long. A row of the layer's output holds `directions` runs of `width`.
#include "activations.cuh"

// `gates` comes in as the two products and leaves activated. The states H and C (n, width) advance in place,
// and `H_before` and `C_before` (null when not training) keep what they were.
template <class T>
__global__ void lstm_step(T* Y, T* gates, T* H, T* C, T* H_before, T* C_before, const T* input_bias,
                          const T* hidden_bias, i64 first, i64 n, i64 width, i64 directions, i64 direction) {
  i64 state = thread_index(), row = first + state / width, unit = state % width;
  if (state >= n * width) return;
  T *own = gates + row * 4 * width + unit, gate[4];
  unrolled<4>([&](int g) {
    T x = own[g * width] + input_bias[g * width + unit] + hidden_bias[g * width + unit];
    own[g * width] = gate[g] = g < 3 ? logistic(x) : tanh(x);
  });
  if (H_before) H_before[row * width + unit] = H[state], C_before[row * width + unit] = C[state];
  C[state] = gate[0] * C[state] + gate[1] * gate[3];
  Y[(row * directions + direction) * width + unit] = H[state] = gate[2] * tanh(C[state]);
}

// dH and dC (n, width) hold what the following step passed back. dC moves one step back in place.
template <class T>
__global__ void backprop_lstm_step(T* d_gates, T* dC, const T* dH, const T* dY, const T* gates,
                                   const T* C_before, i64 first, i64 n, i64 width, i64 directions,
                                   i64 direction) {
  i64 state = thread_index(), row = first + state / width, unit = state % width, at = row * 4 * width + unit;
  if (state >= n * width) return;
  T forget = gates[at], input = gates[at + width], output = gates[at + 2 * width],
    cell = gates[at + 3 * width];
  T before = C_before[row * width + unit], squashed = tanh(forget * before + input * cell);
  T dh = dY[(row * directions + direction) * width + unit] + dH[state];
  T dc = dC[state] + dh * output * TanhSlope<T>().value(squashed);
  SigmoidSlope<T> slope;
  d_gates[at] = dc * before * slope.value(forget);
  d_gates[at + width] = dc * cell * slope.value(input);
  d_gates[at + 2 * width] = dh * squashed * slope.value(output);
  d_gates[at + 3 * width] = dc * input * TanhSlope<T>().value(cell);
  dC[state] = dc * forget;
}
