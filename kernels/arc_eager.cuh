// spaCy's dependency moves: arc-eager with sentence breaks, and two ways to take a choice back. Reducing a
// token with no head returns it to the buffer, and a left arc replaces an earlier head.
// An action's label is 0 if it has none, and 1 if it is "subtok", which joins neighbours only.
#pragma once
#include "transitions.cuh"

template <int N>
struct ArcEager {
  static constexpr int FEATURES = N;
  enum Move { SHIFT, REDUCE, LEFT, RIGHT, BREAK };
  enum Place { BUFFER, STACK, GONE };
  static constexpr i32 SUBTOKEN = 1, RESULT_WORDS = 2, SCRATCH_WORDS = 7;

  struct Arc {
    i32 head, action;
  };
  // A token's children on each side form a list, newest first.
  struct Token {
    i32 left, right, older_sibling, cannot_shift, has_break, place;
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
  DEVICE i32 upcoming() const { return buffer(0); }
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
    bool needs_neighbours = action.label == SUBTOKEN && (action.move == LEFT || action.move == RIGHT);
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
        if (--depth == 0 || top_head) {
          if (is_writer) all[top].place = GONE;
          return;
        }
        returned++;
        if (is_writer) all[top].place = BUFFER, all[top].cannot_shift = 1, all[end - returned].slot = top;
        return;
      case LEFT:
        depth--;
        if (!is_writer) return;
        // A token on the stack is its head's newest right child.
        if (top_head) all[top_head].right = top_sibling;
        attach(top, front, all[front].left);
        all[top].place = GONE, all[front].cannot_shift = 0;
        return;
      case RIGHT:
        if (is_writer) attach(front, top, all[top].right);
    }
    if (is_writer) all[begin + depth].slot = front, all[front].place = STACK;
    depth++;
    returned ? returned-- : next++;
  }

  // A head of 0 is unknown, and a root is its own head. The token's children are a run of the doc's links.
  struct Gold {
    i32 label, first_link, n_links, head;
    i32 cannot_start, must_start;  // a sentence
    i32 next_preset_start;         // the first token from this one on that is preset to start a sentence
  };
  using Link = i32;

  struct Oracle {
    const ArcEager& state;
    const Gold* gold;
    const Link* children;
    // The buffer's first token that starts a sentence. No arc can reach it, or what follows it.
    i32 horizon;
    i32 shift, reduce, left, right, sentence_break;

    DEVICE Oracle(const ArcEager& state, const Gold* gold, const Link* children)
        : state(state), gold(gold), children(children) {
      horizon = find_horizon();
      const i32 top = state.top, front = state.front;
      const bool can_break = state.allowed >> BREAK & 1;
      shift = links_behind(front) + (can_break && gold[front + 1].must_start);
      sentence_break = can_break ? links_past_front() + gold[front + 1].cannot_start : 0;
      // A token with no head goes back to the buffer when it is reduced, and can then link to the stack.
      i32 ahead = links_ahead(top), behind = state.top_head ? 0 : links_behind(top);
      reduce = state.starts_sentence(front) ? 0 : ahead - behind;
      left = ahead + behind + (state.top_head && heads(state.stack(1), top));
      bool loses_head = is_ahead(parent(front)) && !state.all[front].cannot_shift;
      right = shift + (loses_head && !heads(top, front));
    }

    DEVICE i32 cost(Action action) const {
      if (action.move == LEFT) return left - gain(state.front, state.top, action.label);
      if (action.move == RIGHT) return right - gain(state.top, state.front, action.label);
      return action.move == SHIFT ? shift : action.move == REDUCE ? reduce : sentence_break;
    }

    // Whether an arc is the gold one, with a label that will do.
    DEVICE bool gain(i32 head, i32 child, i32 label) const {
      return heads(head, child) && (!label || !gold[child].head || label == gold[child].label);
    }
    // As in spaCy, an unknown head counts as the doc's first token here, and as none in `parent`.
    DEVICE bool heads(i32 head, i32 child) const { return at_least(gold[child].head, 1) == head; }
    DEVICE i32 parent(i32 token) const { return gold[token].head == token ? 0 : gold[token].head; }
    DEVICE bool is_ahead(i32 token) const {
      return token && token < horizon && state.all[token].place == BUFFER;
    }

    template <class Test>
    DEVICE i32 count_links(i32 token, Test test) const {
      i32 count = test(parent(token));
      for (i32 i = 0; i < gold[token].n_links; i++) count += test(children[gold[token].first_link + i]);
      return count;
    }
    DEVICE i32 links_ahead(i32 token) const {
      return count_links(token, [&](i32 other) { return is_ahead(other); });
    }
    DEVICE i32 links_behind(i32 token) const {
      return count_links(token, [&](i32 other) { return state.all[other].place == STACK; });
    }

    // The gold arcs from the stack to the buffer's second token and beyond.
    DEVICE i32 links_past_front() const {
      i32 count = 0;
      for (i32 i = threadIdx.x % WARP; i < state.depth; i += WARP) {
        i32 token = state.stack(i);
        count += links_ahead(token) - heads(state.front, token) - heads(token, state.front);
      }
      return team_reduce<WARP>(count, Plus());
    }

    // The buffer is in the order of the text, and a break lies at most one token past `next`.
    DEVICE i32 find_horizon() const {
      i32 first = state.next < state.end ? gold[state.next].next_preset_start : state.end;
      for (i32 i = threadIdx.x % WARP; i < state.returned + 2; i += WARP)
        if (i32 token = state.buffer(i); state.starts_sentence(token)) first = at_most(first, token);
      return team_reduce<WARP>(first, Smaller());
    }
  };
};
