// spaCy's dependency moves: arc-eager with sentence breaks, and two ways to take a choice back. Reducing a
// token with no head returns it to the buffer, and a left arc replaces an earlier head.
// An action's label is 1 if it is "subtok", which joins neighbours only.
#pragma once
#include "transitions.cuh"

template <int N>
struct ArcEager {
  static constexpr int FEATURES = N;
  enum Move { SHIFT, REDUCE, LEFT, RIGHT, BREAK };

  struct Arc {
    i32 head, action;
  };
  // A token's children on each side form a list, newest first.
  struct Token {
    i32 left, right, older_sibling, cannot_shift, has_break;
    // Not about this token: the stack fills these from the doc's start, and returned tokens from its end.
    i32 slot;
  };

  Arc* arcs;
  Token* all;
  const i32* presets;  // 1 starts a sentence, and -1 cannot
  i32 begin, next, end, depth, returned;
  i32 top, front, top_head, top_sibling;
  u32 allowed;

  DEVICE ArcEager(i32* results, i32* scratch, const i32* presets, i32 begin, i32 end, Progress progress)
      : arcs(reinterpret_cast<Arc*>(results)),
        all(reinterpret_cast<Token*>(scratch)),
        presets(presets),
        begin(begin),
        next(begin + progress.consumed),
        end(end),
        depth(progress.first),
        returned(progress.second) {}
  DEVICE Progress progress(i32) const { return {next - begin, depth, returned}; }
  DEVICE bool is_final() const { return next == end && depth == 0 && returned == 0; }
  DEVICE void give_up() { next = end, depth = 0; }

  DEVICE i32 stack(int i) const { return i < depth ? all[begin + depth - 1 - i].slot : 0; }
  DEVICE i32 buffer(int i) const {
    return i < returned ? all[end - returned + i].slot : next + i - returned < end ? next + i - returned : 0;
  }
  DEVICE bool starts_sentence(i32 token) const { return (presets[token] == 1) | all[token].has_break; }

  DEVICE void look(i32 (&tokens)[N]) {
    i32 second = buffer(1), below = stack(1);
    top = stack(0), front = buffer(0);
    top_head = arcs[top].head, top_sibling = all[top].older_sibling;
    tokens[0] = front, tokens[1] = second, tokens[2] = top, tokens[3] = below, tokens[4] = stack(2);
    if constexpr (N == 8) {
      tokens[5] = all[front].left, tokens[6] = all[top].left, tokens[7] = all[top].right;
    } else {
      auto older = [&](int i) { return all[tokens[i]].older_sibling; };
      tokens[5] = all[top].left, tokens[6] = all[top].right, tokens[7] = all[front].left,
      tokens[8] = older(6);
      tokens[9] = all[below].left, tokens[10] = older(9), tokens[11] = all[below].right,
      tokens[12] = older(11);
    }
    // No short cuts, so that all the loads are in flight together.
    bool same_sentence = !starts_sentence(front), can_link = (top != 0) & (front != 0) & same_sentence;
    bool can_shift = !top | ((second != 0) & same_sentence & !all[front].cannot_shift);
    bool can_reduce = (top != 0) & ((depth > 1) | (presets[front] != -1));
    bool can_break = (second == front + 1) & !starts_sentence(second) & (presets[second] != -1);
    allowed =
        can_shift << SHIFT | can_reduce << REDUCE | can_link << LEFT | can_link << RIGHT | can_break << BREAK;
  }

  DEVICE bool allows(Action action) const {
    bool needs_neighbours = action.label && (action.move == LEFT || action.move == RIGHT);
    return (allowed >> action.move & 1) && (!needs_neighbours || top + 1 == front);
  }

  DEVICE void apply(Action action, i32 index, bool is_writer) {
    auto attach = [&](i32 child, i32 head, i32& newest) {
      arcs[child] = {head, index}, all[child].older_sibling = newest, newest = child;
    };
    switch (action.move) {
      case BREAK:
        if (is_writer) all[front + 1].has_break = 1;
        return;
      case REDUCE:
        if (--depth == 0 || top_head) return;
        returned++;
        if (is_writer) all[top].cannot_shift = 1, all[end - returned].slot = top;
        return;
      case LEFT:
        depth--;
        if (!is_writer) return;
        // A token on the stack is its head's newest right child.
        if (top_head) all[top_head].right = top_sibling;
        attach(top, front, all[front].left);
        all[front].cannot_shift = 0;
        return;
      case RIGHT:
        if (is_writer) attach(front, top, all[top].right);
    }
    if (is_writer) all[begin + depth].slot = front;
    depth++;
    returned ? returned-- : next++;
  }
};
