// What the transition systems share. Tokens are numbered across the batch from 1, and 0 is no token.
//
// Every thread of a block keeps the same copy of a system, and makes the same moves. Only the writer changes
// memory, and `look` reads all that a step needs before that.
#pragma once
#include "common.cuh"

// One class of the model: a move of the system, and what that system needs to know of its label.
struct Action {
  i32 move, label;
};

// Where a doc stands between launches. All zeros at first.
struct Progress {
  i32 consumed, first, second;
};
