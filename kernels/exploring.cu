// Trains spaCy's parser and entity recognizer. `explore` follows the model's own moves, one after another,
// and records each step's features and costs. `learn` then finds the gradients of all those steps at once.
#include "dropout.cuh"
#include "lessons.cuh"

// The cost that is recorded for a move that is not valid.
constexpr i32 INVALID = 32767;

// A feature is F * token + f, with the batch's tokens numbered from 1. `table` is (tokens, F, HIDDEN, P), and
// `no_token` stands in for token 0.
template <int F, int HIDDEN, int P>
struct HiddenLayer {
  const float *table, *no_token, *bias;
  Dropout dropout;

  // The gate is the factor that dropout and the ReLU have put on the best piece.
  struct Unit {
    float value, gate;
    int piece;
  };

  DEVICE Unit unit(const i32 (&features)[F], i64 record, int index) const {
    float sums[P] = {};
    unrolled<F>([&](int f) {
      const float* row =
          features[f] < F ? no_token + f * (HIDDEN * P) : table + i64(features[f] - F) * (HIDDEN * P);
      unrolled<P>([&](int p) { sums[p] += row[index * P + p]; });
    });
    Unit best = {-infinity<float>(), dropout.mask<1>(record * HIDDEN + index)[0], 0};
    unrolled<P>([&](int p) {
      float sum = sums[p] + bias[index * P + p];
      if (beats(sum, best.value)) best.value = sum, best.piece = p;
    });
    // With one piece spaCy trains through a ReLU.
    if (P == 1 && best.value < 0) best.gate = 0;
    best.value *= best.gate;
    return best;
  }
};

// A stretch of training. It starts `skipped` moves along the oracle's path, and has its own run of records.
struct Cut {
  i32 skipped, first_record, most_steps;
};

// A block's cuts, which are of one doc and in order. Its memory holds two states, and is cleared.
struct Share {
  i32 lesson, first_cut, n_cuts, first_memory_row;
};

// An unseen class scores `floors[step]`. `lowest` gets each step's least score before that. Both are null,
// like `is_unseen`, if training has seen every class.
template <class System, int HIDDEN, int P, int THREADS>
__global__ void __launch_bounds__(THREADS)
    explore(i32* n_steps, float* lowest, i32* recorded_features, i16* recorded_costs, i32* memory,
            const Share* shares, const Cut* cuts, const i32* path, const Lesson* lessons, const i32* presets,
            const typename System::Gold* gold, const typename System::Link* links, const Action* actions,
            const float* floors, const i32* is_unseen, const float* table, const float* no_token,
            const float* bias, const float* upper, const float* class_bias, i64 n_classes, i64 seed,
            i64 cutoff, double scale) {
  constexpr int F = System::FEATURES;
  __shared__ float hidden[HIDDEN];
  const HiddenLayer<F, HIDDEN, P> layer = {table, no_token, bias, {seed, cutoff, float(scale)}};
  const Share share = shares[blockIdx.x];
  const Lesson lesson = lessons[share.lesson];
  const i64 state_words = lesson.state_words<System>();
  memory += i64(share.first_memory_row) * (System::RESULT_WORDS + System::SCRATCH_WORDS);
  System guide = lesson.state<System>(memory, presets);
  i32 features[F], followed = 0;

  for (i32 number = share.first_cut; number < share.first_cut + share.n_cuts; number++) {
    const Cut cut = cuts[number];
    for (; followed < cut.skipped; followed++) {
      i32 c = path[lesson.first_move + followed];
      guide.look(features);
      __syncthreads();
      guide.apply(actions[c], c, threadIdx.x == 0);
      __syncthreads();
    }
    for (i64 i = threadIdx.x; i < state_words; i += THREADS) memory[state_words + i] = memory[i];
    __syncthreads();

    System state = lesson.state<System>(memory + state_words, presets, guide.progress(1));
    i32 step = 0;
    for (; step < cut.most_steps && !state.is_final(); step++) {
      const i64 record = cut.first_record + step;
      state.look(features);
      unrolled<F>([&](int f) {
        features[f] = (features[f] ? lesson.tokens_before + features[f] : 0) * F + f;
        if (threadIdx.x == 0) recorded_features[record * F + f] = features[f];
      });
      for (int i = threadIdx.x; i < HIDDEN; i += THREADS) hidden[i] = layer.unit(features, record, i).value;
      const typename System::Oracle oracle(state, gold + lesson.first_row, links + lesson.first_link);
      __syncthreads();

      u64 choice = 0;
      float least = infinity<float>();
      for (i32 c = threadIdx.x; c < n_classes; c += THREADS) {
        float score = class_score<HIDDEN>(hidden, upper, n_classes, c) + class_bias[c];
        least = Smaller()(least, score);
        i32 cost = INVALID;
        if (state.allows(actions[c])) {
          cost = clamp(oracle.cost(actions[c]), -INVALID, INVALID - 1);
          choice = at_least(ranked(is_unseen && is_unseen[c] ? floors[step] : score, c), choice);
        }
        recorded_costs[record * n_classes + c] = cost;
      }
      if (lowest) {
        least = team_reduce<THREADS>(least, Smaller());
        if (threadIdx.x == 0) lowest[record] = least;
      }
      choice = team_reduce<THREADS>(choice, Larger());
      if (choice)
        state.apply(actions[ranked_index(choice)], ranked_index(choice), threadIdx.x == 0);
      else
        state.give_up();
      __syncthreads();
    }
    if (threadIdx.x == 0) n_steps[number] = step;
  }
}

struct Taken {
  i32 record, step;
};

// A warp takes a step that `explore` took. The gradient of its scores is their softmax, less the softmax over
// the cheapest moves alone, or zero if every move costs more than 1. Its loss is that gradient's square.
// `least_costs` gets each step's least cost, and `was_free` is set for each class that ever cost nothing.
// `upper_by_class` is (n_classes, HIDDEN).
template <int F, int HIDDEN, int P>
__global__ void __launch_bounds__(WARP)
    learn(float* losses, float* least_costs, float* was_free, float* d_scores, float* hiddens, float* d_sums,
          i32* all_features, const Taken* taken, const i32* recorded_features, const i16* recorded_costs,
          const float* upper_by_class, const float* floors, const i32* is_unseen, const float* table,
          const float* no_token, const float* bias, const float* upper, const float* class_bias,
          i64 n_classes, i64 seed, i64 cutoff, double scale) {
  const HiddenLayer<F, HIDDEN, P> layer = {table, no_token, bias, {seed, cutoff, float(scale)}};
  const i64 row = blockIdx.x, record = taken[row].record;
  const i16* costs = recorded_costs + record * n_classes;
  float *hidden = hiddens + row * HIDDEN, *scores = d_scores + row * n_classes;
  auto for_classes = [&](auto visit) {
    for (i32 c = threadIdx.x; c < n_classes; c += WARP) visit(c);
  };

  i32 features[F];
  unrolled<F>([&](int f) {
    features[f] = recorded_features[record * F + f];
    if (threadIdx.x == 0) all_features[row * F + f] = features[f];
  });
  for (int i = threadIdx.x; i < HIDDEN; i += WARP) hidden[i] = layer.unit(features, record, i).value;
  __syncwarp();

  i32 least_cost = INVALID;
  for_classes([&](i32 c) {
    float score = class_score<HIDDEN>(hidden, upper, n_classes, c) + class_bias[c];
    scores[c] = is_unseen && is_unseen[c] ? floors[taken[row].step] : score;
    least_cost = at_most(least_cost, i32(costs[c]));
    if (costs[c] <= 0) was_free[c] = 1;
  });
  least_cost = team_reduce<WARP>(least_cost, Smaller());

  float best = -infinity<float>(), best_gold = best;
  for_classes([&](i32 c) {
    best = Larger()(best, scores[c]);
    if (costs[c] == least_cost) best_gold = Larger()(best_gold, scores[c]);
  });
  best = team_reduce<WARP>(best, Larger()), best_gold = team_reduce<WARP>(best_gold, Larger());

  // A confident model's gradient is the difference of two numbers near 1, so these are doubles.
  auto odds = [&](i32 c) { return exp(double(scores[c] - best)); };
  auto gold_odds = [&](i32 c) { return costs[c] == least_cost ? exp(double(scores[c] - best_gold)) : 0.0; };
  double total = 0, gold_total = 0;
  for_classes([&](i32 c) { total += odds(c), gold_total += gold_odds(c); });
  total = team_reduce<WARP>(total, Plus()), gold_total = team_reduce<WARP>(gold_total, Plus());

  float loss = 0, *d_score = scores;
  for_classes([&](i32 c) {
    float gradient = least_cost > 1 ? 0 : odds(c) / total - gold_odds(c) / gold_total;
    loss += gradient * gradient;
    d_score[c] = is_unseen && is_unseen[c] ? 0 : gradient;
  });
  loss = team_reduce<WARP>(loss, Plus());
  if (threadIdx.x == 0) losses[row] = loss, least_costs[row] = least_cost;
  __syncwarp();

  for (int i = threadIdx.x; i < HIDDEN; i += WARP) {
    float d_hidden = upper ? 0 : d_score[i];
    if (upper)
      for (i64 c = 0; c < n_classes; c++) d_hidden += d_score[c] * upper_by_class[c * HIDDEN + i];
    auto unit = layer.unit(features, record, i);
    unrolled<P>(
        [&](int p) { d_sums[(row * HIDDEN + i) * P + p] = p == unit.piece ? d_hidden * unit.gate : 0; });
  }
}
