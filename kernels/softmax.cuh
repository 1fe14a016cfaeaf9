#pragma once
#include "slices.cuh"

// Returns a function from a place to the softmax there of score(place) * sharpness.
template <class A, class Slice, class Score>
DEVICE auto softmax_of(const Slice& slice, A sharpness, Score score) {
  A top = largest<A>(slice, score);
  // Scores of infinity share the whole weight, which is the limit.
  auto weight = [=](auto i) {
    return fast_exp(score(i) == infinity<A>() ? 0 : (score(i) - top) * sharpness);
  };
  A scale = 1 / sum<A>(slice, weight);
  return [=](auto i) { return weight(i) * scale; };
}
