// spaCy's entity moves: each takes one token, to Begin an entity, go on In it, be its Last token, be a Unit
// entity, or be Outside. Labels are numbered from 1, and 0 is none.
#pragma once
#include "transitions.cuh"

template <int N>
struct Biluo {
  static constexpr int FEATURES = N;
  enum Move { MISSING, BEGIN, IN, LAST, UNIT, OUT };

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
};
