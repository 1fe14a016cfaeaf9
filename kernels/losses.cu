// thinc's losses. Each kernel writes the gradient, and to shares[block] its block's share of the loss.
// Either may be null. A lone block's share is the loss, and `add_shares` adds up those of several.
// Nothing here loads packs, so arrays need only have their items aligned.
#include "sequences.cuh"
#include "team.cuh"

// The threads of every block. BLOCK in ops/fused/losses.py.
constexpr int BLOCK = 512;

DEVICE i64 thread_count() { return i64(gridDim.x) * BLOCK; }

// The whole block must call this, each thread with its own part of the share.
DEVICE void write_share(float* shares, double part) {
  if (!shares) return;
  double share = team_reduce<BLOCK>(part, Plus());
  if (threadIdx.x == 0) shares[blockIdx.x] = float(share);
}

// For one block.
__global__ void __launch_bounds__(BLOCK) add_shares(float* loss, const float* shares, i64 n_shares) {
  double sum = 0;
  for (i64 i = threadIdx.x; i < n_shares; i += BLOCK) sum += shares[i];
  write_share(loss, sum);
}

// A matrix that lies whole at one address, unless `parts` gives an address for each sequence's rows.
template <class T>
struct Rows {
  const T* whole;
  const i64 *parts, *offsets;
  i64 width;
  DEVICE const T* at(i64 row, i64 sequence) const {
    if (!parts) return whole + row * width;
    return reinterpret_cast<const T*>(parts[sequence]) + (row - offsets[sequence]) * width;
  }
};

// What a truth asks of one guess.
struct Target {
  float value;
  bool counts, is_valid;
};

// As in thinc, NaN passes for a probability.
DEVICE bool is_probability(float x) { return !(x < 0 || x > 1); }

// Reads a row's truth, which is either a probability for each class or one label.
struct TruthReader {
  i64 n_classes, missing;
  bool has_missing, may_negate;
  float right, wrong;

  DEVICE i64 width(const float*) const { return n_classes; }
  DEVICE Target target(const float* truth, i64 column) const {
    return {truth[column], true, is_probability(truth[column])};
  }

  template <class Label>
  DEVICE i64 width(const Label*) const {
    return 1;
  }
  // Negative labels count from the last class. If `may_negate`, n_classes + c says only that it is not c.
  template <class Label>
  DEVICE Target target(const Label* truth, i64 column) const {
    i64 label = *truth;
    if (has_missing && label == missing) return {0, false, true};
    if (may_negate && label >= n_classes) return {0, label - n_classes == column, true};
    if (label < 0) label += n_classes;
    return {label == column ? right : wrong, true, label >= 0 && label < n_classes};
  }
};

// gradient = (guesses - targets) / divisor, and the loss is its sum of squares. Both matrices are
// (rows, n_classes), and threads take single values, so any shape fills the card. `offsets` is null unless
// there are parts. If there are `likeliest` classes, a row for which that is the missing one does not count.
// The report says whether any guess, probability or label was out of range. The loss is then NaN.
template <class Truth>
__global__ void __launch_bounds__(BLOCK)
    categorical(float* gradient, float* shares, Report* report, const float* guesses, const Truth* truths,
                const i64* guess_parts, const i64* truth_parts, const i64* offsets, i64 n_sequences,
                const i32* likeliest, i64 rows, i64 n_classes, i64 has_missing, i64 missing, i64 may_negate,
                double right, double wrong, i64 divisor) {
  TruthReader reader = {n_classes, missing, has_missing != 0, may_negate != 0, float(right), float(wrong)};
  Rows<float> guess_rows = {guesses, guess_parts, offsets, n_classes};
  Rows<Truth> truth_rows = {truths, truth_parts, offsets, reader.width(truths)};
  double squares = 0;
  bool is_valid = true;
  for (i64 i = thread_index(); i < rows * n_classes; i += thread_count()) {
    i64 row = i / n_classes, column = i - row * n_classes;
    i64 sequence = offsets ? sequence_of(row, offsets, n_sequences) : 0;
    float guess = guess_rows.at(row, sequence)[column];
    Target target = reader.target(truth_rows.at(row, sequence), column);
    if (likeliest && likeliest[row] == missing) target.counts = false;
    is_valid &= target.is_valid && is_probability(guess);
    // Multiplying by zero keeps a NaN, for the loss to show.
    float d = (guess - target.value) * float(target.counts) / float(divisor);
    if (gradient) gradient[i] = d;
    squares += d * d;
  }
  if (!is_valid) report->has_bad_index = 1;
  write_share(shares, is_valid ? squares : double(__uint_as_float(0x7fc00000u)));
}

// gradient = (guesses - truths) / divisor, and the loss is its sum of squares. Threads take single values.
__global__ void __launch_bounds__(BLOCK)
    l2_distance(float* __restrict__ gradient, float* shares, const float* __restrict__ guesses,
                const float* __restrict__ truths, i64 size, i64 divisor) {
  double squares = 0;
#pragma unroll 4
  for (i64 i = thread_index(); i < size; i += thread_count()) {
    float d = (guesses[i] - truths[i]) / float(divisor);
    if (gradient) gradient[i] = d;
    squares += d * d;
  }
  write_share(shares, squares);
}

// The loss of spaCy's text and span classifiers. Both matrices are (rows, n_classes), and threads take single
// values. A truth is 0, 1 or UNKNOWN. gradient = (guesses - truths) * weight, and the loss is its sum of
// squares. The weight is 0 for an unknown truth, `last_weight` in a row of the last class, and otherwise 1.
__global__ void __launch_bounds__(BLOCK)
    binary_errors(float* gradient, float* shares, const float* guesses, const u8* truths, i64 size,
                  i64 n_classes, double last_weight) {
  // The same in ops/fused/losses.py.
  constexpr u8 UNKNOWN = 2;
  double squares = 0;
  for (i64 i = thread_index(); i < size; i += thread_count()) {
    bool is_last_class = truths[i - i % n_classes + n_classes - 1] == 1;
    float weight = truths[i] == UNKNOWN ? 0 : is_last_class ? float(last_weight) : 1;
    float d = (guesses[i] - float(truths[i] == 1)) * weight;
    gradient[i] = d;
    squares += d * d;
  }
  write_share(shares, squares);
}

// spaCy's loss for pretraining on characters. `guesses` has 256 scores for each of `bytes`, and the target is
// 1 for that byte's own score and 0 for the others. gradient = (guesses - targets) / divisor, but the loss
// is the sum of squares before that division. Threads take single values.
__global__ void __launch_bounds__(BLOCK)
    byte_distance(float* __restrict__ gradient, float* shares, const float* __restrict__ guesses,
                  const u8* __restrict__ bytes, i64 size, i64 divisor) {
  double squares = 0;
#pragma unroll 4
  for (i64 i = thread_index(); i < size; i += thread_count()) {
    float d = guesses[i] - float(bytes[i / 256] == i % 256);
    if (gradient) gradient[i] = d / float(divisor);
    squares += d * d;
  }
  write_share(shares, squares);
}

// thinc adds this to every value, so that a row of zeros has a direction.
constexpr float NUDGE = 1e-8f;

// The loss is the sum of abs(cosine - 1) / divisor over the rows, and the gradient is that of
// -cosine / divisor. Both matrices are (rows, width). TEAM threads take a row, and read it twice.
template <int TEAM>
__global__ void __launch_bounds__(BLOCK)
    cosine_distance(float* __restrict__ gradient, float* shares, const float* __restrict__ guesses,
                    const float* __restrict__ truths, i64 rows, i64 width, i64 ignores_zeros, i64 divisor) {
  int member = threadIdx.x % TEAM;
  double distances = 0;
  // Teams past the last row go round with an empty one, since a reduction needs whole warps.
  for (i64 first = i64(blockIdx.x) * (BLOCK / TEAM); first < rows; first += thread_count() / TEAM) {
    i64 row = first + threadIdx.x / TEAM, start = row * width, end = row < rows ? start + width : start;
    float guess_squares = 0, truth_squares = 0, products = 0, magnitudes = 0;
    for (i64 i = start + member; i < end; i += TEAM) {
      float guess = guesses[i] + NUDGE, truth = truths[i] + NUDGE;
      guess_squares += guess * guess;
      truth_squares += truth * truth;
      products += guess * truth;
      magnitudes += fabs(truths[i]);
    }
    float guess_norm = sqrt(team_reduce<TEAM>(guess_squares, Plus()));
    float norms = guess_norm * sqrt(team_reduce<TEAM>(truth_squares, Plus()));
    float cosine = team_reduce<TEAM>(products, Plus()) / norms;
    bool is_ignored = ignores_zeros && team_reduce<TEAM>(magnitudes, Plus()) == 0;
    if (member == 0 && row < rows && !is_ignored) distances += fabs(cosine - 1) / float(divisor);
    if (!gradient) continue;
    for (i64 i = start + member; i < end; i += TEAM) {
      float along = cosine * ((guesses[i] + NUDGE) / (guess_norm * guess_norm));
      gradient[i] = is_ignored ? 0 : (along - (truths[i] + NUDGE) / norms) / float(divisor);
    }
  }
  write_share(shares, distances);
}
