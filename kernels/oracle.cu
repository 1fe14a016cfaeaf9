// The oracle's way through each doc. Training cuts long docs along it.
#include "lessons.cuh"

// A warp takes a doc, and makes the cheapest valid move, the first of equals, for as long as that loses
// nothing. `path` gets each move's class, and `fronts` the buffer's first token after it. `memory` is
// cleared.
template <class System>
__global__ void __launch_bounds__(WARP)
    follow_oracle(i32* n_moves, i32* fronts, i32* path, i32* memory, const Lesson* lessons,
                  const i32* presets, const typename System::Gold* gold, const typename System::Link* links,
                  const Action* actions, i64 n_classes) {
  const Lesson lesson = lessons[blockIdx.x];
  memory += i64(lesson.first_row) * (System::RESULT_WORDS + System::SCRATCH_WORDS);
  System state = lesson.state<System>(memory, presets);
  i32 move = lesson.first_move;
  while (!state.is_final()) {
    i32 tokens[System::FEATURES];
    state.look(tokens);
    const typename System::Oracle oracle(state, gold + lesson.first_row, links + lesson.first_link);
    u64 choice = 0;
    for (i32 c = threadIdx.x; c < n_classes; c += WARP) {
      if (!state.allows(actions[c])) continue;
      if (i32 cost = oracle.cost(actions[c]); cost <= 0) choice = at_least(ranked(-cost, c), choice);
    }
    choice = team_reduce<WARP>(choice, Larger());
    if (!choice) break;
    __syncwarp();
    state.apply(actions[ranked_index(choice)], ranked_index(choice), threadIdx.x == 0);
    __syncwarp();
    if (threadIdx.x == 0) path[move] = ranked_index(choice), fronts[move] = state.upcoming();
    move++;
  }
  if (threadIdx.x == 0) n_moves[blockIdx.x] = move - lesson.first_move;
}
