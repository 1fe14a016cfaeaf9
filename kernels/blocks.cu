// All of an encoder block but its matrix product Z (rows, width, P): bias, the best of P pieces or an
// activation, whose fields `parameters` fill, layer norm, dropout and the residual. A team holds a row in
// registers (see slices.cuh). A null bias, G or residual leaves that part out.
#include "activations.cuh"
#include "dropout.cuh"
#include "maxout.cuh"
#include "norms.cuh"
#include "windows.cuh"

// thinc's constant.
constexpr float NORM_EPS = 1e-8f;

template <int V>
DEVICE Pack<float, V> biased(const float* Z, const float* bias, i64 row_start, int at) {
  Pack<float, V> z = load<V>(Z + row_start + at);
  if (bias) z += load<V>(bias + at);
  return z;
}

// Y is windowed for the next block, and `residual` is this block's windowed input.
// H (the normalized values), rstd and `which` are for the backward pass, and may be null.
template <class Row, int P, template <class> class Activation, class... Doubles>
__global__ void __launch_bounds__(Row::THREADS)
    block(float* __restrict__ Y, float* __restrict__ H, float* __restrict__ rstd, u8* __restrict__ which,
          const float* Z, const float* bias, const float* G, const float* b, const float* residual,
          i64 own_window, i64 next_window, i64 seed, i64 cutoff, double scale, Doubles... parameters,
          SLICING) {
  constexpr int V = Row::PACK;
  Activation<float> activation{float(parameters)...};
  Dropout dropout{seed, cutoff, float(scale)};
  Windows input{n_slices, run, own_window}, output{n_slices, run, next_window};
  for (Row row(SLICED); row.block_has_work(); row.next()) {
    typename Row::template Values<float> x = {}, skipped = {};
    typename Row::template Values<i32> winners;
    row.for_packs(row.has_work(), [&](int p, int at) {
      best_pieces<P>(x.packs[p], winners.packs[p],
                     [&](int k) { return biased<V>(Z, bias, row.index * run * P, at * P + k * V); });
      unrolled<V>([&](int v) { x.packs[p][v] = activation.value(x.packs[p][v]); });
      if (residual) skipped.packs[p] = load<V>(residual + input.at(row.index, own_window, at));
    });
    Moments<float> moments;
    if (G) moments = moments_of(row, x, 0.f, NORM_EPS);
    if (rstd && row.is_leader()) rstd[row.index] = moments.rstd;

    row.for_packs(row.has_work(), [&](int p, int at) {
      i64 first = row.index * run + at;
      Pack<float, V> y = x.packs[p];
      if (which) {
        Pack<u8, V> narrowed;
        unrolled<V>([&](int v) { narrowed[v] = u8(winners.packs[p][v]); });
        store_raw<V>(which + first, narrowed);
      }
      if (G) {
        unrolled<V>([&](int v) { y[v] = moments.normalized(y[v]); });
        if (H) store<V>(H + first, y);
        y *= load<V>(G + at), y += load<V>(b + at);
      }
      if (cutoff) y *= dropout.mask<V>(first);
      y += skipped.packs[p];
      output.put(Y, row.index, at, y);
    });
  }
}

// The gradient of Y arrives in two parts: `d_plain`, and the next block's `d_windowed`. Their sum goes to
// `d_total` if a residual passes it on. Each team leaves a row of `partials`: dG, db, then the bias's.
// Z is null where there is no activation.
template <class Row, int P, template <class> class Activation, class... Doubles>
__global__ void __launch_bounds__(Row::THREADS)
    backprop_block(float* __restrict__ dZ, float* __restrict__ d_total, float* __restrict__ partials,
                   const float* d_plain, const float* d_windowed, const float* H, const float* rstd,
                   const u8* which, const float* Z, const float* bias, const float* G, i64 next_window,
                   i64 seed, i64 cutoff, double scale, Doubles... parameters, SLICING) {
  constexpr int V = Row::PACK;
  Activation<float> activation{float(parameters)...};
  using Values = typename Row::template Values<float>;
  Dropout dropout{seed, cutoff, float(scale)};
  Windows output{n_slices, run, next_window};
  Row row(SLICED);
  Values gain = row.read_channels(G, 1.f, 1), dG = {}, db = {}, d_bias[P] = {};
  for (; row.block_has_work(); row.next()) {
    Values dy = {}, h = row.read_from(H + row.index * run, G && row.has_work());
    row.for_packs(row.has_work(),
                  [&](int p, int at) { dy.packs[p] = output.total<V>(d_windowed, d_plain, row.index, at); });
    row.for_packs(row.has_work(), [&](int p, int at) {
      if (d_total) store<V>(d_total + row.index * run + at, dy.packs[p]);
      if (cutoff) dy.packs[p] *= dropout.mask<V>(row.index * run + at);
    });
    if (G) {
      auto dx = backprop_normalized(
          row, row.has_work() ? rstd[row.index] : 0, [&](int i) { return h[i]; },
          [&](int i) { return dy[i] * gain[i]; });
      unrolled<Row::PLACES>([&](int i) { dG[i] += dy[i] * h[i], db[i] += dy[i], dy[i] = dx(i); });
    }
    row.for_packs(row.has_work(), [&](int p, int at) {
      i64 first = row.index * run + at;
      if (P == 1 && Z) {
        auto z = biased<V>(Z, bias, row.index * run, at);
        unrolled<V>([&](int v) { dy.packs[p][v] = chain_rule(activation, dy.packs[p][v], z[v]); });
      }
      Pack<u8, V> winners = P > 1 ? load_raw<V>(which + first) : Pack<u8, V>{};
      unrolled<P>([&](int k) {
        Pack<float, V> dz;
        unrolled<V>([&](int v) {
          int unit = (k * V + v) / P, piece = (k * V + v) % P;
          dz[v] = winners[unit] == piece ? dy.packs[p][unit] : 0;
        });
        store<V>(dZ + first * P + k * V, dz);
        d_bias[k].packs[p] += dz;
      });
    });
  }
  float* sums = partials + row.team * run * (2 + P);
  row.for_packs(row.team < n_teams, [&](int p, int at) {
    store<V>(sums + at, dG.packs[p]), store<V>(sums + run + at, db.packs[p]);
    unrolled<P>([&](int k) { store<V>(sums + 2 * run + at * P + k * V, d_bias[k].packs[p]); });
  });
}
