// Greedy decoding for spaCy's parser and entity recognizer. A block takes a doc through all its steps.
//
// A step sums one row of `table` (tokens, features, HIDDEN, P) per feature, keeps each unit's best piece,
// scores the classes, and makes the best valid move. Threads share out first the units, then the classes.
// The table has only a window of each doc's tokens. A doc pauses at its window's end, and a later launch
// takes it on. The few older tokens that it still needs are multiplied out here.
#include "arc_eager.cuh"
#include "biluo.cuh"

// The table has tokens from `start` up to and including `stop`, from its row `first_row` on.
struct Window {
  i32 doc, begin, end, start, stop, first_row;
};

// `upper` is (HIDDEN, n_classes), or null if the units are the scores. `class_bias` is minus infinity for a
// class that training never saw. `vectors` is (tokens, width), and W is (features, HIDDEN, P, width).
// `has_nan` is set if a valid class scores NaN. That doc is given up, since no move would mean anything.
template <class System, int HIDDEN, int P, int THREADS>
__global__ void __launch_bounds__(THREADS)
    decode(i32* results, i32* has_nan, i32* scratch, Progress* progress, const i32* presets,
           const Window* windows, const Action* actions, const float* __restrict__ table,
           const float* vectors, const float* W, const float* __restrict__ no_token,
           const float* __restrict__ bias, const float* __restrict__ upper,
           const float* __restrict__ class_bias, i64 n_classes, i64 width) {
  constexpr int F = System::FEATURES;
  __shared__ float hidden[HIDDEN];
  const Window window = windows[blockIdx.x];
  const i32 doc = window.doc, begin = window.begin, end = window.end, table_start = window.start;
  table += i64(window.first_row) * (F * HIDDEN * P);
  System state(results, scratch, presets, begin, end, progress[doc]);

  while (!state.is_final() && (state.next < window.stop || state.next == end)) {
    i32 tokens[F];
    state.look(tokens);
    for (int unit = threadIdx.x; unit < HIDDEN; unit += THREADS) {
      float terms[F][P], sums[P] = {};
      bool has_old = false;
      unrolled<F>([&](int f) {
        const float* row =
            tokens[f] >= table_start ? table + i64(tokens[f] - table_start) * (F * HIDDEN * P) : no_token;
        unrolled<P>([&](int p) { terms[f][p] = row[(f * HIDDEN + unit) * P + p]; });
        has_old |= tokens[f] && tokens[f] < table_start;
      });
      if (has_old) {
        unrolled<F * P>([&](int i) {
          int f = i / P, p = i % P;
          if (!tokens[f] || tokens[f] >= table_start) return;
          const float *x = vectors + (tokens[f] - 1) * width, *w = W + ((f * HIDDEN + unit) * P + p) * width;
          terms[f][p] = 0;
#pragma unroll 1
          for (i64 k = 0; k < width; k++) terms[f][p] += x[k] * w[k];
        });
      }
      unrolled<F * P>([&](int i) { sums[i % P] += terms[i / P][i % P]; });
      float best = -infinity<float>();
      unrolled<P>([&](int p) { best = Larger()(best, sums[p] + bias[unit * P + p]); });
      hidden[unit] = best;
    }
    __syncthreads();

    u64 choice = 0;
    for (i32 c = threadIdx.x; c < n_classes; c += THREADS) {
      if (!state.allows(actions[c])) continue;
      float score = class_score<HIDDEN>(hidden, upper, n_classes, c);
      float offset = class_bias[c];
      choice = at_least(ranked(offset == -infinity<float>() ? offset : score + offset, c), choice);
    }
    choice = team_reduce<THREADS>(choice, Larger());
    bool is_nan = ranks_nan(choice);
    if (is_nan && threadIdx.x == 0) *has_nan = 1;
    if (choice && !is_nan)
      state.apply(actions[ranked_index(choice)], ranked_index(choice), threadIdx.x == 0);
    else
      state.give_up();
    __syncthreads();
  }
  __syncthreads();
  if (threadIdx.x == 0) progress[doc] = state.progress(begin);
}
