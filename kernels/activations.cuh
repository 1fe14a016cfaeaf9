// The mathematics of each activation: a struct with its parameters, its value and its derivative.
// A is float or double. Values keep NaN and reach their limits at the infinities.
// An activation that is constant over part of its range also overloads `is_flat`.
#pragma once
#include "common.cuh"

// exp(-FAR) is zero. Clamping to it keeps infinity * 0 out of the tails.
template <class A>
constexpr A FAR = sizeof(A) == 4 ? 120 : 800;

// slope * x, where a flat line stays flat out to infinity.
template <class A>
DEVICE A sloped(A slope, A x) {
  return slope * (slope == 0 ? clamp<A>(x, -1, 1) : x);
}

template <class A>
DEVICE A logistic(A x) {
  return fast_inverse(1 + fast_exp(-x));
}

// The derivative of the logistic, without the cancellation in s * (1 - s).
template <class A>
DEVICE A logistic_slope(A x) {
  A e = fast_exp(-fabs(x)), s = fast_inverse(1 + e);
  return e * s * s;
}

// The library's erf, expm1 and log1p would make float16 compute-bound, so float has short forms of them.
template <class... Rest>
DEVICE float polynomial(float x, double constant, Rest... rest) {
  if constexpr (sizeof...(rest))
    return fma(x, polynomial(x, rest...), float(constant));
  else
    return constant;
}

// The normal density at zero.
constexpr double PEAK = 0.39894228040143268;

DEVICE double normal_cdf(double x) { return 0.5 + 0.5 * erf(x * 0.70710678118654752); }
DEVICE float normal_cdf(float x) {
  // Abramowitz and Stegun's formula 26.2.17, whose error is under 7.5e-8.
  float t = fast_inverse(1 + 0.2316419f * fabs(x));
  float tail = fast_exp2(-0.72134752f * x * x) * t *
               polynomial(t, PEAK * 0.319381530, PEAK * -0.356563782, PEAK * 1.781477937, PEAK * -1.821255978,
                          PEAK * 1.330274429);
  return x < 0 ? tail : 1 - tail;
}

DEVICE double exp_less_one(double x) { return expm1(x); }
DEVICE float exp_less_one(float x) {
  float series = x * polynomial(x, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720), direct = fast_exp(x) - 1;
  return fabs(x) < 0.25f ? series : direct;
}

// For x from 0 to 1.
DEVICE double log_one_plus(double x) { return log1p(x); }
DEVICE float log_one_plus(float x) {
  float s = x * fast_inverse(2 + x);  // the result is 2 atanh(s)
  return s * polynomial(s * s, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13);
}

// Where this is true the gradient is 0 whatever dY holds, infinity and NaN included, and `derivative` is not
// used. It is false for NaN. A derivative that merely comes to 0, as gelu's does, multiplies dY as usual.
template <class Activation, class A>
DEVICE bool is_flat(Activation, A) {
  return false;
}

// The gradient of x, given that of the activation's value.
template <class Activation, class A>
DEVICE A chain_rule(Activation f, A dy, A x) {
  A slope = f.derivative(x), dx = dy * (x == x ? slope : x);
  return is_flat(f, x) ? 0 : dx;
}

template <class A>
struct Identity {
  DEVICE A value(A x) const { return x; }
  DEVICE A derivative(A) const { return 1; }
};

template <class A>
struct Relu {
  DEVICE A value(A x) const { return x <= 0 ? 0 : x; }
  DEVICE A derivative(A) const { return 1; }
};
template <class A>
DEVICE bool is_flat(Relu<A>, A x) {
  return x <= 0;
}

template <class A>
struct ClippedLinear {
  A slope, offset, low, high;
  DEVICE A value(A x) const { return clamp(sloped(slope, x) + offset, low, high); }
  DEVICE A derivative(A) const { return slope; }
};
template <class A>
DEVICE bool is_flat(ClippedLinear<A> f, A x) {
  A y = f.slope * x + f.offset;
  return x == x && !(f.low < y && y < f.high);
}

// x times a ramp that rises from 0 at -edge to 1 at edge.
template <class A>
struct HardSwish {
  A edge, ramp_slope;
  DEVICE A value(A x) const { return x <= -edge ? 0 : x * at_most<A>((x + edge) * ramp_slope, 1); }
  DEVICE A derivative(A x) const { return x > edge ? 1 : 2 * ramp_slope * x + A(0.5); }
};
template <class A>
DEVICE bool is_flat(HardSwish<A> f, A x) {
  return x < -f.edge;
}

template <class A>
struct Swish {
  DEVICE A value(A x) const { return at_least(x, -FAR<A>) * logistic(x); }
  DEVICE A derivative(A x) const { return logistic(x) + clamp(x, -FAR<A>, FAR<A>) * logistic_slope(x); }
};

template <class A>
struct Gelu {
  DEVICE A value(A x) const { return at_least(x, -FAR<A>) * normal_cdf(x); }
  DEVICE A derivative(A x) const {
    return normal_cdf(x) + clamp(x, -FAR<A>, FAR<A>) * A(PEAK) * fast_exp(A(-0.5) * x * x);
  }
};

// x tanh(softplus(x)), where tanh(softplus(x)) = n / (n + 2) with n = e^x (e^x + 2).
template <class A>
struct Mish {
  A threshold;
  // Here the tanh is 1 even in double, and n still fits a float.
  static constexpr A SATURATED = 40;
  DEVICE A value(A x) const {
    A e = fast_exp(at_most(x, SATURATED)), n = e * (e + 2);
    return x >= threshold || x > SATURATED ? x : at_least(x, -FAR<A>) * (n * fast_inverse(n + 2));
  }
  DEVICE A derivative(A x) const {
    A near = clamp(x, -FAR<A>, SATURATED), e = fast_exp(near), n = e * (e + 2), r = fast_inverse(n + 2);
    return x >= threshold ? 1 : n * r + 4 * near * (e * r) * ((e + 1) * r);
  }
};

// x (1 + x r) / 2 with r = 1 / sqrt(1 + x^2).
template <class A>
struct Dish {
  // Past this 1 + x^2 is x^2 even in double, and the asymptotes are exact.
  static constexpr A ASYMPTOTIC = 1e9;
  // For negative x, 1 + x r cancels; r^2 / (1 - x r) is the same number.
  DEVICE A gate(A x, A r) const { return A(0.5) * (x >= 0 ? 1 + x * r : r * r * fast_inverse(1 - x * r)); }
  DEVICE A value(A x) const {
    A asymptote = x > 0 ? x : A(0.25) * fast_inverse(x), curve = x * gate(x, rsqrt(1 + x * x));
    return fabs(x) > ASYMPTOTIC ? asymptote : curve;
  }
  DEVICE A derivative(A x) const {
    A r = rsqrt(1 + x * x), curve = gate(x, r) + A(0.5) * x * r * r * r;
    return fabs(x) > ASYMPTOTIC ? A(x > 0) : curve;
  }
};

// thinc clips the input, and trained models have seen the result.
template <class A>
struct Sigmoid {
  DEVICE A value(A x) const { return logistic(clamp<A>(x, -20, 20)); }
  DEVICE A derivative(A x) const { return value(x) * (1 - value(x)); }
};

// The slopes of the sigmoid and of tanh, given their outputs. The first also serves as a backward pass.
template <class A>
struct SigmoidSlope {
  DEVICE A value(A y) const { return y * (1 - y); }
  DEVICE A derivative(A y) const { return value(y); }
};
template <class A>
struct TanhSlope {
  DEVICE A value(A y) const { return (1 - y) * (1 + y); }
};

// x (1 + tanh(u)) / 2, which is x logistic(2 u), with u = sqrt(2 / pi) (x + 0.044715 x^3).
template <class A>
struct GeluApprox {
  static constexpr A LINEAR = 1.5957691216057308, CUBIC = 0.044715 * 1.5957691216057308;
  DEVICE A value(A x) const { return at_least(x, -FAR<A>) * logistic(x * (LINEAR + CUBIC * x * x)); }
  DEVICE A derivative(A x) const {
    x = clamp(x, -FAR<A>, FAR<A>);
    A u = x * (LINEAR + CUBIC * x * x);
    return logistic(u) + x * (LINEAR + 3 * CUBIC * x * x) * logistic_slope(u);
  }
};

template <class A>
struct LeakyRelu {
  A slope;
  DEVICE A value(A x) const { return x > 0 ? x : sloped(slope, x); }
  DEVICE A derivative(A x) const { return x > 0 ? 1 : slope; }
};

template <class A>
struct Elu {
  A alpha, scale, input_scale;
  DEVICE A value(A x) const {
    A curve = alpha * exp_less_one(input_scale * x);
    return scale * (x > 0 ? x : curve);
  }
  DEVICE A derivative(A x) const {
    return scale * (x > 0 ? 1 : alpha * input_scale * fast_exp(input_scale * x));
  }
};

template <class A>
struct Softplus {
  A beta, inverse_beta, threshold;
  DEVICE A value(A x) const {
    A z = beta * x, smooth = (z > 0 ? x : 0) + log_one_plus(fast_exp(-fabs(z))) * inverse_beta;
    return z > threshold ? x : smooth;
  }
  DEVICE A derivative(A x) const { return beta * x > threshold ? 1 : logistic(beta * x); }
};

template <class A>
struct HardShrink {
  A lambda;
  DEVICE A value(A x) const { return fabs(x) <= lambda ? 0 : x; }
  DEVICE A derivative(A) const { return 1; }
};
template <class A>
DEVICE bool is_flat(HardShrink<A> f, A x) {
  return fabs(x) <= f.lambda;
}

template <class A>
struct SoftShrink {
  A lambda;
  DEVICE A value(A x) const { return x - clamp(x, -lambda, lambda); }
  DEVICE A derivative(A) const { return 1; }
};
template <class A>
DEVICE bool is_flat(SoftShrink<A> f, A x) {
  return fabs(x) <= f.lambda;
}

template <class A>
struct Threshold {
  A threshold, replacement;
  DEVICE A value(A x) const { return x <= threshold ? replacement : x; }
  DEVICE A derivative(A) const { return 1; }
};
template <class A>
DEVICE bool is_flat(Threshold<A> f, A x) {
  return x <= f.threshold;
}
