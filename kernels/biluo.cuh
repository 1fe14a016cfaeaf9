// spaCy's entity moves: each takes one token, to Begin an entity, go on In it, be its Last token, be a Unit
// entity, or be Outside. Labels are numbered from 1, and 0 is none.
#pragma once
#include "transitions.cuh"

template <int N>
struct Biluo {
  static constexpr int FEATURES = N;
  enum Move { MISSING, BEGIN, IN, LAST, UNIT, OUT };
  static constexpr i32 RESULT_WORDS = 1, SCRATCH_WORDS = 0;

  // What earlier components said of a token. `iob` is spaCy's: 1 inside an entity, and 3 at its start.
  struct Preset {
    i32 bits;
    DEVICE bool is_inside() const { return (bits & 3) == 1; }
    DEVICE bool is_start() const { return (bits & 3) == 3; }
    DEVICE bool is_space() const { return bits & 4; }
    DEVICE bool starts_sentence() const { return bits & 8; }
    DEVICE i32 label() const { return bits >> 4; }
  };

  // results[token] = 2 * label + whether it starts the entity, or 0 outside of one.
  i32* results;
  const i32* presets;
  i32 next, end, open_start, open_label;
  Preset here, after;

  DEVICE Biluo(i32* results, i32*, const i32* presets, i32 begin, i32 end, Progress progress)
      : results(results),
        presets(presets),
        next(begin + progress.consumed),
        end(end),
        open_start(progress.first),
        open_label(progress.second) {}
  DEVICE Progress progress(i32 begin) const { return {next - begin, open_start, open_label}; }
  DEVICE bool is_final() const { return next == end; }
  DEVICE void give_up() { next = end; }
  DEVICE i32 upcoming() const { return next < end ? next : 0; }

  DEVICE void look(i32 (&tokens)[N]) {
    here = {presets[next]}, after = {next + 1 < end ? presets[next + 1] : 0};
    tokens[0] = next;
    if (N == 3) tokens[1] = open_start, tokens[2] = open_start ? next - 1 : 0;
    if (N == 6)
      unrolled<N - 1>(
          [&](int i) { tokens[i + 1] = open_start && open_start + i < next ? open_start + i : 0; });
  }

  DEVICE bool allows(Action action) const {
    bool is_open = open_start, has_more = next + 1 < end, fits_preset = action.label == here.label();
    if (action.move == OUT) return !is_open && !here.is_start() && !here.is_inside();
    // A unit with no label steps over a blocked token.
    if (action.label == 0) return action.move == UNIT && here.is_start() && fits_preset;
    switch (action.move) {
      case BEGIN:
        if (is_open || !has_more || here.is_inside()) return false;
        if (here.is_start()) return fits_preset && after.is_inside();
        return !after.is_start() && !after.starts_sentence() && !here.is_space();
      case IN:
        if (!is_open || !has_more || action.label != open_label || after.is_start()) return false;
        return here.is_inside() ? after.is_inside() && fits_preset : !after.starts_sentence();
      case LAST:
        return is_open && !after.is_inside() && (here.is_inside() ? fits_preset : action.label == open_label);
      case UNIT:
        return !is_open && !after.is_inside() && (here.is_start() ? fits_preset : !here.is_space());
    }
    return false;
  }

  DEVICE void apply(Action action, i32, bool is_writer) {
    if (action.move == BEGIN || action.move == UNIT) open_start = next, open_label = action.label;
    if (action.move == LAST || action.move == UNIT) {
      if (is_writer)
        for (i32 token = open_start; token <= next; token++)
          results[token] = 2 * open_label + (token == open_start);
      open_start = 0;
    }
    next++;
  }

  // The token's gold move and label. Its links are the entities that start at it and are known to be wrong.
  struct Gold {
    i32 label, first_link, n_links, move;
  };
  struct Link {
    i32 label, last;
  };

  struct Oracle {
    const Biluo& state;
    const Gold* gold;
    const Link* wrong;
    Gold here;
    i32 move_after;
    // Whether the open entity can no longer be a gold one.
    bool is_lost;

    DEVICE Oracle(const Biluo& state, const Gold* gold, const Link* wrong)
        : state(state), gold(gold), wrong(wrong), here(gold[state.next]) {
      move_after = state.next + 1 < state.end ? gold[state.next + 1].move : OUT;
      Gold opening = gold[state.open_start];
      is_lost = (opening.move != BEGIN && opening.move != UNIT) || opening.label != state.open_label;
    }

    DEVICE i32 cost(Action action) const {
      const i32 next = state.next, label = action.label;
      bool is_other = here.move != MISSING && (here.move != action.move || here.label != label);
      switch (action.move) {
        case BEGIN:
          // With two tokens left, the entity has only one place to end.
          return is_other + (state.end - next < 3 && is_wrong(next, 0, label));
        case IN:
          return loses_by_going_on();
        case LAST:
          return (here.move == IN && !is_lost) + is_wrong(state.open_start, next, label);
        case UNIT:
          return is_other + is_wrong(next, next, label);
      }
      return here.move == BEGIN || here.move == UNIT;
    }

    DEVICE bool loses_by_going_on() const {
      bool is_gap_after = move_after == OUT || move_after == MISSING;
      if (here.move == LAST) return !is_lost || !is_gap_after;
      return here.move == OUT ? !is_gap_after : here.move == UNIT && move_after != OUT;
    }

    // A `last` of 0 stands for any token.
    DEVICE bool is_wrong(i32 first, i32 last, i32 label) const {
      for (i32 i = 0; i < gold[first].n_links; i++) {
        Link entity = wrong[gold[first].first_link + i];
        if (entity.label == label && (!last || entity.last == last)) return true;
      }
      return false;
    }
  };
};
