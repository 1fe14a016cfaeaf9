// A classifier's choices. Scores are (rows, n_classes), and a warp takes a row.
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
