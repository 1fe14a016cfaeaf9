// A doc to train on, as the kernels of oracle.cu and exploring.cu see it.
#pragma once
#include "arc_eager.cuh"
#include "biluo.cuh"

// Where the doc's parts lie in the batch's arrays. Its presets and gold values start with a row for no token.
struct Lesson {
  i32 length, tokens_before, first_row, first_link, first_move;

  template <class System>
  DEVICE i64 state_words() const {
    return i64(length + 1) * (System::RESULT_WORDS + System::SCRATCH_WORDS);
  }

  // A state of the doc that lives in `memory`. Cleared memory and no progress make the first state.
  template <class System>
  DEVICE System state(i32* memory, const i32* presets, Progress progress = {}) const {
    i32* scratch = memory + i64(length + 1) * System::RESULT_WORDS;
    return System(memory, scratch, presets + first_row, 1, length + 1, progress);
  }
};
