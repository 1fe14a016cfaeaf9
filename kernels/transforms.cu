// Small rearrangements. U carries the bits of any dtype unchanged.
#include "team.cuh"

// inverse[p[i]] = i, into an array of zeros. One thread per entry.
template <class I>
__global__ void invert_permutation(I* inverse, Report* report, const I* p, i64 n) {
  i64 i = thread_index();
  if (i >= n) return;
  i64 to = to_index(p[i]);
  if (to < 0 || to >= n) return report->reject(to);
  inverse[to] = I(i);
}

// A repeated entry leaves some other place unwritten, and only the place p[0] may hold zero.
// Reports one more than that place, in `total`.
template <class I>
__global__ void find_gap(Report* report, const I* inverse, const I* p, i64 n) {
  constexpr int V = FULL_PACK<I>;
  i64 first = thread_index() * V;
  Pack<I, V> values;
  if (first + V <= n)
    values = load_raw<V>(inverse + first);
  else
    unrolled<V>([&](int v) { values[v] = first + v < n ? inverse[first + v] : I(1); });
  unrolled<V>([&](int v) {
    if (values[v] == 0 && to_index(p[0]) != first + v) report->total = first + v + 1;
  });
}

// Y[m] = the sum of `length` values of X, `step` apart, from m * matrix_step on. One team per matrix.
// Integers are summed as u64, which wraps as NumPy's sums do. Out is then a 64-bit integer, and otherwise T.
template <class Out, class T, int TEAM, bool IS_INTEGER>
__global__ void trace(Out* Y, const T* X, i64 n_matrices, i64 length, i64 matrix_step, i64 step) {
  auto term = [](T x) {
    if constexpr (IS_INTEGER)
      return u64(x);
    else
      return widen(x);
  };
  i64 m = thread_index() / TEAM, end = m < n_matrices ? length : 0;
  decltype(term(T())) total = 0;
#pragma unroll 4
  for (i64 i = threadIdx.x % TEAM; i < end; i += TEAM) total += term(X[m * matrix_step + i * step]);
  total = team_reduce<TEAM>(total, Plus());
  if (m >= n_matrices || threadIdx.x % TEAM) return;
  if constexpr (IS_INTEGER)
    Y[m] = Out(total);
  else
    Y[m] = narrow<T>(total);
}

// A stack of matrices of `height` rows: zeros, with values[m] (or else `constant`) on the diagonal of each.
// A block clears its span with no arithmetic in the way, and then writes the few values that fall in it.
template <class U, int V, int PACKS>
__global__ void diagonal(U* Y, const U* values, i64 constant, i64 size, i64 height, i64 width) {
  i64 span = PACKS * V * blockDim.x, begin = blockIdx.x * span, end = at_most(begin + span, size);
  unrolled<PACKS>([&](int k) {
    i64 at = begin + (k * blockDim.x + threadIdx.x) * V;
    if (at < end) store_raw<V>(Y + at, Pack<U, V>{});
  });
  __syncthreads();
  // A span holds many narrow rows, and few wide ones.
  int writers = width < 4 * WARP ? blockDim.x : WARP;
  if (threadIdx.x >= writers) return;
  for (i64 row = begin / width + threadIdx.x; row * width < end; row += writers) {
    i64 matrix = row / height, column = row - matrix * height, at = row * width + column;
    if (column < width && at >= begin && at < end) Y[at] = values ? values[matrix] : U(constant);
  }
}

// Keeps X where column >= row + k, for a stack of matrices of `height` rows. Masked packs are never read.
template <class U, int V>
__global__ void triu(U* Y, const U* X, i64 rows, i64 height, i64 width, i64 k) {
  constexpr int IN_FLIGHT = 4;
  i64 row = thread_row();
  if (row >= rows) return;
  i64 first_kept = row % height + k, step = gridDim.y * blockDim.x * V;
  for (i64 first = (blockIdx.y * blockDim.x + threadIdx.x) * V; first < width; first += IN_FLIGHT * step) {
    Pack<U, V> packs[IN_FLIGHT] = {};
    unrolled<IN_FLIGHT>([&](int i) {
      i64 column = first + i * step;
      if (column < width && column + V > first_kept) packs[i] = load_raw<V>(X + row * width + column);
    });
    unrolled<IN_FLIGHT>([&](int i) {
      i64 column = first + i * step;
      unrolled<V>([&](int v) { packs[i][v] = column + v >= first_kept ? packs[i][v] : U(0); });
      if (column < width) store_raw<V>(Y + row * width + column, packs[i]);
    });
  }
}

// Folds each row of X (outer, length) into the same row of Y (outer, folded): Y[j] is the sum of X[j],
// X[j + folded] and so on. One thread per pack of Y.
template <class T, int V>
__global__ void sum_repeats(T* __restrict__ Y, const T* __restrict__ X, i64 size, i64 length, i64 folded) {
  i64 at = thread_index() * V;
  if (at >= size) return;
  i64 row = at / folded;
  Pack<Wide<T>, V> total = {};
#pragma unroll 4
  for (i64 j = at - row * folded; j < length; j += folded) total += load<V>(X + row * length + j);
  store<V>(Y + at, total);
}
