// The mathematics of a parameter update, shared by the single ops and the fused optimizer step.
#pragma once
#include "common.cuh"

// The decays arrive as 1 - beta, which the host rounds once.
template <class A>
struct Adam {
  A rate1, rate2, eps, learn_rate, mod_rate;
  DEVICE void step(A& weight, A gradient, A& mom1, A& mom2) const {
    mom1 = (1 - rate1) * mom1 + rate1 * gradient;
    mom2 = (1 - rate2) * mom2 + rate2 * gradient * gradient;
    weight -= learn_rate * (mom1 / (mod_rate * sqrt(mom2) + eps));
  }
};

template <class A>
DEVICE A moved_average(A average, A weight, A rate) {
  return (1 - rate) * average + rate * weight;
}
