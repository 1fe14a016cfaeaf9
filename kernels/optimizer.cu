// One Adam step for many tensors. A block that reads or writes them has one chunk of THREADS * PER_THREAD
// values. Tensor t has chunks first_chunks[t] to first_chunks[t + 1].
#include "sequences.cuh"
#include "team.cuh"
#include "updates.cuh"

struct Tensor {
  float *weights, *gradient, *mom1, *mom2, *averages;
  i64 size;
};

// These depend on how many steps a tensor has had.
struct Rates {
  double learning, averaging;
};

template <int THREADS, int PER_THREAD, class F>
DEVICE void for_chunk(i64 chunk, i64 size, F f) {
  unrolled<PER_THREAD>([&](int k) {
    i64 i = (chunk * PER_THREAD + k) * THREADS + threadIdx.x;
    if (i < size) f(k, i);
  });
}

// squares[chunk] = the sum of the squares of gradient + l2 * weights.
template <int THREADS, int PER_THREAD>
__global__ void __launch_bounds__(THREADS)
    gradient_squares(double* squares, const Tensor* tensors, const i64* first_chunks, i64 n_tensors,
                     double l2) {
  i64 t = sequence_of(blockIdx.x, first_chunks, n_tensors);
  Tensor tensor = tensors[t];
  double sum = 0;
  for_chunk<THREADS, PER_THREAD>(blockIdx.x - first_chunks[t], tensor.size, [&](int, i64 i) {
    double g = l2 ? tensor.gradient[i] + float(l2) * tensor.weights[i] : tensor.gradient[i];
    sum += g * g;
  });
  sum = team_reduce<THREADS>(sum, Plus());
  if (threadIdx.x == 0) squares[blockIdx.x] = sum;
}

template <int THREADS>
DEVICE double sum_of_chunks(const double* squares, i64 first, i64 end) {
  double sum = 0;
  for (i64 c = first + threadIdx.x; c < end; c += THREADS) sum += squares[c];
  return team_reduce<THREADS>(sum, Plus());
}

// A block for each tensor. One with more than `most_chunks` gets its total in its first chunk's place, since
// the work would be quadratic if each of its blocks in `adam_step` added up all the chunks.
template <int THREADS>
__global__ void __launch_bounds__(THREADS)
    total_squares(double* squares, const i64* first_chunks, i64 most_chunks) {
  i64 first = first_chunks[blockIdx.x], end = first_chunks[blockIdx.x + 1];
  if (end - first <= most_chunks) return;
  double total = sum_of_chunks<THREADS>(squares, first, end);
  if (threadIdx.x == 0) squares[first] = total;
}

// In thinc's order: L2, clipping (unless `squares` is null), Adam, weight decay, averages. Clears the
// gradient. `own_rates` has those of each tensor, or is null if all take the two that follow it.
template <int THREADS, int PER_THREAD>
__global__ void __launch_bounds__(THREADS)
    adam_step(const double* squares, const Tensor* tensors, const i64* first_chunks, i64 n_tensors,
              i64 most_chunks, const Rates* own_rates, double learn_rate, double average_rate, double l2,
              double max_norm, double rate1, double rate2, double eps, double decay) {
  i64 t = sequence_of(blockIdx.x, first_chunks, n_tensors), chunk = blockIdx.x - first_chunks[t];
  Tensor tensor = tensors[t];
  Rates rates = own_rates ? own_rates[t] : Rates{learn_rate, average_rate};
  float w[PER_THREAD], g[PER_THREAD], m[PER_THREAD], v[PER_THREAD], average[PER_THREAD];
  for_chunk<THREADS, PER_THREAD>(chunk, tensor.size, [&](int k, i64 i) {
    w[k] = tensor.weights[i], g[k] = tensor.gradient[i], m[k] = tensor.mom1[i], v[k] = tensor.mom2[i];
    average[k] = tensor.averages ? tensor.averages[i] : 0;
  });
  float scale = 1;
  if (squares) {
    i64 first = first_chunks[t], end = first_chunks[t + 1];
    double norm =
        sqrt(end - first > most_chunks ? squares[first] : sum_of_chunks<THREADS>(squares, first, end));
    if (norm > max_norm) scale = float(max_norm / norm);
  }
  Adam<float> adam{float(rate1), float(rate2), float(eps), float(rates.learning), 1};
  for_chunk<THREADS, PER_THREAD>(chunk, tensor.size, [&](int k, i64 i) {
    adam.step(w[k], (l2 ? g[k] + float(l2) * w[k] : g[k]) * scale, m[k], v[k]);
    if (decay) w[k] -= float(decay) * w[k];
    tensor.weights[i] = w[k], tensor.gradient[i] = 0, tensor.mom1[i] = m[k], tensor.mom2[i] = v[k];
    if (tensor.averages) tensor.averages[i] = moved_average(average[k], w[k], float(rates.averaging));
  });
}
