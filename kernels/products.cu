// Small float32 matrix products: out (m, n) = a (m, k) @ b (k, n), all row-major.
//
// A block takes a square tile of `out`. Its threads form groups that each cover the tile and take a share of
// k, which keeps a card busy on few tiles. The groups' sums are added in a fixed order.
#include "common.cuh"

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

template <bool TRANS_A, bool TRANS_B>
__global__ void __launch_bounds__(THREADS)
    small_product(float* out, i64 out_stride, const float* a, i64 a_stride, const float* b, i64 b_stride,
                  i64 m, i64 n, i64 k, i64 accumulate) {
  __shared__ union alignas(16) {
    Panel panels[2];
    float sums[GROUPS][TILE][TILE];
  } shared;
  int first_row = blockIdx.x * TILE, first_column = blockIdx.y * TILE;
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
    *target = accumulate ? *target + total : total;
  });
}
