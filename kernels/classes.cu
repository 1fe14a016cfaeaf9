// A classifier's choices and loss. Scores are (rows, n_classes), and a warp takes a row.
#include "team.cuh"

// The first of the highest scores, or the first NaN, as NumPy's argmax.
__global__ void best_classes(i32* best, const float* scores, i64 rows, i64 n_classes) {
  i64 row = thread_index() / WARP;
  if (row >= rows) return;
  u64 top = 0;
  for (i64 c = threadIdx.x % WARP; c < n_classes; c += WARP)
    top = at_least(ranked(scores[row * n_classes + c], i32(c)), top);
  top = team_reduce<WARP>(top, Larger());
  if (threadIdx.x % WARP == 0) best[row] = ranked_index(top);
}

// d_scores = probabilities - targets, and squares[row] = the sum of its squares.
// A truth of -1 is missing, and -2 - c says only that the class is not c.
__global__ void cross_entropy(float* d_scores, float* squares, const float* probabilities, const i32* truths,
                              i64 rows, i64 n_classes, double right, double wrong) {
  i64 row = thread_index() / WARP;
  if (row >= rows) return;
  i32 truth = truths[row];
  float sum = 0;
  for (i64 c = threadIdx.x % WARP; c < n_classes; c += WARP) {
    float p = probabilities[row * n_classes + c];
    // Multiplying by zero keeps a NaN, for the loss to show.
    float d = truth >= 0 ? p - float(c == truth ? right : wrong) : p * (c == -2 - truth);
    d_scores[row * n_classes + c] = d;
    sum += d * d;
  }
  sum = team_reduce<WARP>(sum, Plus());
  if (threadIdx.x % WARP == 0) squares[row] = sum;
}
