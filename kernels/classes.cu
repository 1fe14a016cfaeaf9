// A classifier's choices. Scores are (rows, n_classes), and a warp takes a row.
#include "team.cuh"

// The first of the highest scores, or the first NaN, as NumPy's argmax. With MARKS_TIES, a row in which
// another class has that score too gets -1.
template <bool MARKS_TIES>
__global__ void best_classes(i32* best, const float* scores, i64 rows, i64 n_classes) {
  i64 row = thread_index() / WARP;
  if (row >= rows) return;
  // The second counts the classes from the end, so it finds the last of the highest scores.
  u64 first = 0, last = 0;
  for (i64 c = threadIdx.x % WARP; c < n_classes; c += WARP) {
    float score = scores[row * n_classes + c];
    first = at_least(ranked(score, i32(c)), first);
    if constexpr (MARKS_TIES) last = at_least(ranked(score, i32(n_classes - 1 - c)), last);
  }
  i32 choice = ranked_index(team_reduce<WARP>(first, Larger()));
  if constexpr (MARKS_TIES)
    if (n_classes - 1 - ranked_index(team_reduce<WARP>(last, Larger())) != choice) choice = -1;
  if (threadIdx.x % WARP == 0) best[row] = choice;
}
