// Small float32 matrix products: out (m, n) = a (m, k) @ b (k, n), all row-major.
//
// A block takes a square tile of `out`. Its threads form groups that each cover the tile and take a share of
// k, which keeps a card busy on few tiles. The groups' sums are added in a fixed order.
#include "column_sums.cuh"

constexpr int TILE = 32, DEPTH = 64, THREADS = 256;
// A thread sums a square of this side.
constexpr int V = 4;
constexpr int GROUP_THREADS = TILE * TILE / (V * V), GROUPS = THREADS / GROUP_THREADS;

// DEPTH terms for TILE rows of a or columns of b. The padding spreads stores over the banks.
using Panel = float[DEPTH][TILE + V];

// A thread's part of a panel, on its way to shared memory. Neighbouring threads read neighbouring values.
template <bool TERMS_ARE_ADJACENT>
struct Fetched {
  static constexpr int COUNT = TILE * DEPTH / THREADS;
  float values[COUNT];

  static DEVICE int place(int i) { return i * THREADS + threadIdx.x; }
  static DEVICE int term(int i) { return TERMS_ARE_ADJACENT ? place(i) % DEPTH : place(i) / TILE; }
  static DEVICE int line(int i) { return TERMS_ARE_ADJACENT ? place(i) / DEPTH : place(i) % TILE; }

  DEVICE void read(const float* matrix, i64 stride, int first_line, int lines, int first_term, int terms) {
    unrolled<COUNT>([&](int i) {
      int l = first_line + line(i), t = first_term + term(i);
      values[i] = l < lines && t < terms ? matrix[TERMS_ARE_ADJACENT ? l * stride + t : t * stride + l] : 0;
    });
  }
  DEVICE void write(Panel& panel) const {
    unrolled<COUNT>([&](int i) { panel[term(i)][line(i)] = values[i]; });
  }
};

union alignas(16) Workspace {
  Panel panels[2];
  float sums[GROUPS][TILE][TILE];
};

// The work of a whole block. `bias` is null, or has a value to add to each column.
template <bool TRANS_A, bool TRANS_B>
DEVICE void multiply_tile(Workspace& shared, int tile_row, int tile_column, float* out, i64 out_stride,
                          const float* a, i64 a_stride, const float* b, i64 b_stride, i64 m, i64 n, i64 k,
                          bool accumulate, const float* bias) {
  int first_row = tile_row * TILE, first_column = tile_column * TILE;
  int group = threadIdx.x / GROUP_THREADS, member = threadIdx.x % GROUP_THREADS;
  int row = member / (TILE / V) * V, column = member % (TILE / V) * V;

  Fetched<!TRANS_A> next_a;
  Fetched<TRANS_B> next_b;
  auto fetch = [&](int first_term) {
    next_a.read(a, a_stride, first_row, m, first_term, k);
    next_b.read(b, b_stride, first_column, n, first_term, k);
  };
  Pack<float, V> sums[V] = {};
  fetch(0);
  for (int first_term = 0; first_term < k; first_term += DEPTH) {
    next_a.write(shared.panels[0]), next_b.write(shared.panels[1]);
    __syncthreads();
    fetch(first_term + DEPTH);
    unrolled<DEPTH / GROUPS>([&](int i) {
      int term = i * GROUPS + group;
      auto left = load<V>(&shared.panels[0][term][row]), right = load<V>(&shared.panels[1][term][column]);
      unrolled<V>([&](int r) { unrolled<V>([&](int c) { sums[r][c] += left[r] * right[c]; }); });
    });
    __syncthreads();
  }

  unrolled<V>([&](int r) { store<V>(&shared.sums[group][row + r][column], sums[r]); });
  __syncthreads();
  unrolled<TILE * TILE / THREADS>([&](int i) {
    int r = (i * THREADS + threadIdx.x) / TILE, c = threadIdx.x % TILE;
    if (first_row + r >= m || first_column + c >= n) return;
    float total = 0, *target = out + (first_row + r) * out_stride + first_column + c;
    unrolled<GROUPS>([&](int g) { total += shared.sums[g][r][c]; });
    if (bias) total += bias[first_column + c];
    *target = accumulate ? *target + total : total;
  });
}

template <bool TRANS_A, bool TRANS_B>
__global__ void __launch_bounds__(THREADS)
    small_product(float* out, i64 out_stride, const float* a, i64 a_stride, const float* b, i64 b_stride,
                  i64 m, i64 n, i64 k, i64 accumulate, const float* bias) {
  __shared__ Workspace shared;
  multiply_tile<TRANS_A, TRANS_B>(shared, blockIdx.x, blockIdx.y, out, out_stride, a, a_stride, b, b_stride,
                                  m, n, k, accumulate, bias);
}

// The whole backward pass of Z (rows, nO) = X (rows, nI) @ W.T: dW += dZ.T @ X, some `ColumnSums`, and
// dX = dZ @ W. The blocks take them in that order, so that those with the longest work start first.
template <int SUMS_ACROSS>
__global__ void __launch_bounds__(THREADS)
    backprop_product(float* dX, float* dW, const float* dZ, const float* X, const float* W, i64 rows, i64 nO,
                     i64 nI, float* first, float* second, float* third, const float* terms, i64 term_rows,
                     i64 term_width, i64 run) {
  __shared__ Workspace shared;
  int across = (nI + TILE - 1) / TILE, weight_tiles = (nO + TILE - 1) / TILE * across;
  int sum_groups = (term_width + SUMS_ACROSS - 1) / SUMS_ACROSS, block = blockIdx.x;
  if (block < weight_tiles) {
    multiply_tile<true, false>(shared, block / across, block % across, dW, nI, dZ, nO, X, nI, nO, nI, rows,
                               true, nullptr);
  } else if (block < weight_tiles + sum_groups) {
    ColumnSums sums = {first, second, third, terms, term_rows, term_width, run};
    sums.add<SUMS_ACROSS, THREADS / SUMS_ACROSS>(block - weight_tiles);
  } else {
    int tile = block - weight_tiles - sum_groups;
    multiply_tile<false, false>(shared, tile / across, tile % across, dX, nI, dZ, nO, W, nI, rows, nI, nO,
                                false, nullptr);
  }
}
