// The mathematics of normalizing a slice, shared by group norm and the fused layers.
#pragma once
#include "slices.cuh"

// The unit of huge values.
template <class A>
constexpr A SHRINK = sizeof(A) == 4 ? 0x1p-84 : 0x1p-650;

template <class A>
struct Moments {
  A mean, rstd;
  // Values are centred in two steps, first on a value near them, so that a large mean costs no precision.
  // `unit` shrinks huge values so that their squares do not overflow.
  A unit, pivot, rest, scale;
  DEVICE A centred(A x) const { return (x * unit - pivot) - rest; }
  DEVICE A normalized(A x) const { return centred(x) * scale; }
  // `variance` is that of the centred values.
  DEVICE void finish(A variance, A eps, bool is_huge) {
    A spread_unit = variance == 0 ? 1 : unit;
    scale = rsqrt(variance + eps * spread_unit * spread_unit);
    rstd = scale * spread_unit;
    mean = (pivot + rest) * (is_huge ? 1 / SHRINK<A> : 1);
  }
};

template <class A, class Slice, class Values>
DEVICE Moments<A> moments_of(const Slice& slice, const Values& x, A pivot, A eps) {
  constexpr A HUGE_VALUE = sizeof(A) == 4 ? 0x1p40 : 0x1p400;
  Moments<A> m;
  A share = 1 / A(at_least(slice.size(), 1ll));
  bool is_huge = largest<A>(slice, [&](auto i) { return fabs(x[i]); }) > HUGE_VALUE;
  m.unit = is_huge ? SHRINK<A> : 1;
  m.pivot = fabs(pivot) < infinity<A>() ? pivot * m.unit : 0;
  m.rest = share * sum<A>(slice, [&](auto i) { return x[i] * m.unit - m.pivot; });
  A variance = share * sum<A>(slice, [&](auto i) { return m.centred(x[i]) * m.centred(x[i]); });
  m.finish(variance, eps, is_huge);
  return m;
}

// Given h, the normalized values, and q, the gradient with respect to them: returns a function from a
// place to the gradient with respect to the input there.
template <class A, class Slice, class H, class Q>
DEVICE auto backprop_normalized(const Slice& slice, A rstd, H h, Q q) {
  A share = 1 / A(at_least(slice.size(), 1ll));
  A mean_q = share * sum<A>(slice, q), mean_qh = share * sum<A>(slice, [&](auto i) { return q(i) * h(i); });
  return [=](auto i) { return rstd * (q(i) - mean_q - h(i) * mean_qh); };
}
