// One Adam step for many tensors. Both kernels give a block one chunk of THREADS * PER_THREAD values.
// Tensor t has chunks first_chunks[t] to first_chunks[t + 1].
#include "sequences.cuh"
#include "team.cuh"
#include "updates.cuh"

struct Tensor {
  float *weights, *gradient, *mom1, *mom2, *averages;
  i64 size;
  double learn_rate, average_rate;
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

// In thinc's order: L2, clipping (unless `squares` is null), Adam, weight decay, averages. Clears the
// gradient.
template <int THREADS, int PER_THREAD>
__global__ void __launch_bounds__(THREADS)
    adam_step(const double* squares, const Tensor* tensors, const i64* first_chunks, i64 n_tensors, double l2,
              double max_norm, double rate1, double rate2, double eps, double decay) {
  i64 t = sequence_of(blockIdx.x, first_chunks, n_tensors), chunk = blockIdx.x - first_chunks[t];
  Tensor tensor = tensors[t];
  float w[PER_THREAD], g[PER_THREAD], m[PER_THREAD], v[PER_THREAD], average[PER_THREAD];
  for_chunk<THREADS, PER_THREAD>(chunk, tensor.size, [&](int k, i64 i) {
    w[k] = tensor.weights[i], g[k] = tensor.gradient[i], m[k] = tensor.mom1[i], v[k] = tensor.mom2[i];
    average[k] = tensor.averages ? tensor.averages[i] : 0;
  });
  float scale = 1;
  if (squares) {
    double sum = 0;
    for (i64 c = first_chunks[t] + threadIdx.x; c < first_chunks[t + 1]; c += THREADS) sum += squares[c];
    double norm = sqrt(team_reduce<THREADS>(sum, Plus()));
    if (norm > max_norm) scale = float(max_norm / norm);
  }
  Adam<float> adam{float(rate1), float(rate2), float(eps), float(tensor.learn_rate), 1};
  for_chunk<THREADS, PER_THREAD>(chunk, tensor.size, [&](int k, i64 i) {
    adam.step(w[k], (l2 ? g[k] + float(l2) * w[k] : g[k]) * scale, m[k], v[k]);
    if (decay) w[k] -= float(decay) * w[k];
    tensor.weights[i] = w[k], tensor.gradient[i] = 0, tensor.mom1[i] = m[k], tensor.mom2[i] = v[k];
    if (tensor.averages) tensor.averages[i] = moved_average(average[k], w[k], float(tensor.average_rate));
  });
}
