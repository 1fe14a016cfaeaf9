// What the transition systems share. Tokens are numbered across the batch from 1, and 0 is no token.
//
// Every thread of a block keeps the same copy of a system, and makes the same moves. Only the writer changes
// memory, and `look` reads all that a step needs before that.
//
// For training, each system has an `Oracle`. It is made after `look`, by whole warps, and gives the cost of
// each valid move: how much more of the gold annotation it puts out of reach. Training numbers the tokens
// of each doc from 1.
#pragma once
#include "team.cuh"

// One class of the model: a move of the system, and what that system needs to know of its label.
struct Action {
  i32 move, label;
};

// Where a doc stands between launches. All zeros at first.
struct Progress {
  i32 consumed, first, second;
};

// A class's score before its bias. `upper` is (HIDDEN, n_classes), or null if the units are the scores.
template <int HIDDEN>
DEVICE float class_score(const float* hidden, const float* __restrict__ upper, i32 n_classes, i32 c) {
  if (!upper) return hidden[c];
  // Four sums shorten the chain of dependent additions.
  float sums[4] = {};
#pragma unroll 16
  for (int unit = 0; unit < HIDDEN; unit += 4)
    unrolled<4>([&](int k) {
      if (unit + k < HIDDEN) sums[k] += hidden[unit + k] * upper[(unit + k) * n_classes + c];
    });
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}
