// Scales each slice (see slices.cuh) whose p-norm is above max_norm down to that norm.
#include "streamed.cuh"

// The common powers need no call to pow.
enum class Power { ONE, TWO, INFINITE, ANY };

// The norm is peak * root. Dividing by the largest value first keeps the powers from overflowing.
template <Power POWER, class A>
struct Norm {
  A p, peak, inverse_peak, root;

  template <class Slice, class Values>
  DEVICE Norm(const Slice& slice, const Values& x, A p) : p(p) {
    constexpr A SMALLEST_NORMAL = sizeof(A) == 4 ? 0x1p-126 : 0x1p-1022;
    peak = at_least(largest<A>(slice, [&](auto i) { return fabs(x[i]); }),
                    POWER == Power::INFINITE ? 0 : SMALLEST_NORMAL);
    inverse_peak = 1 / at_least(peak, SMALLEST_NORMAL);
    A total = sum<A>(slice, [&](auto i) {
      A r = fabs(relative(x[i]));
      return POWER == Power::TWO ? r * r : POWER == Power::ANY ? pow(r, p) : r;
    });
    if (POWER == Power::INFINITE) total = total == total ? 1 : total;
    root = POWER == Power::TWO ? sqrt(total) : POWER == Power::ANY ? pow(total, 1 / p) : total;
  }
  DEVICE A relative(A x) const { return fabs(x) == peak ? sign(x) : x * inverse_peak; }
  DEVICE bool exceeds(A limit) const { return peak * root > limit; }
  static DEVICE A sign(A x) { return A(x > 0) - A(x < 0); }
};

template <class Slice, class T, Power POWER>
__global__ void __launch_bounds__(Slice::THREADS)
    renorm(T* Y, const T* X, double max_norm, double p, SLICING) {
  using A = Wide<T>;
  for (Slice slice(SLICED); slice.block_has_work(); slice.next()) {
    auto x = slice.read(X);
    Norm<POWER, A> norm(slice, x, A(p));
    bool shrinks = norm.exceeds(A(max_norm));
    A scale = A(max_norm) / norm.root;
    slice.write(Y, [&](auto i) { return shrinks ? norm.relative(x[i]) * scale : x[i]; });
  }
}

template <class Slice, class T, Power POWER>
__global__ void __launch_bounds__(Slice::THREADS)
    backprop_renorm(T* dX, const T* dY, const T* X, double max_norm, double p, SLICING) {
  using A = Wide<T>;
  for (Slice slice(SLICED); slice.block_has_work(); slice.next()) {
    auto dy = slice.read(dY);
    auto x = slice.read_other(X);
    Norm<POWER, A> norm(slice, x, A(p));
    A inverse_root = 1 / norm.root;
    auto direction = [&](auto i) { return norm.relative(x[i]) * inverse_root; };
    A along = sum<A>(slice, [&](auto i) { return dy[i] * direction(i); });

    // The max norm follows the first of its largest values.
    i64 winner = 0;
    if constexpr (POWER == Power::INFINITE) {
      constexpr i64 NONE = ~0ull >> 1;
      winner = slice.reduce(
          NONE, [](i64 a, i64 b) { return at_most(a, b); },
          [&](auto i) { return fabs(x[i]) == norm.peak ? i64(slice.position(i)) : NONE; });
    }
    auto norm_slope = [&](auto i) -> A {
      if (POWER == Power::TWO) return direction(i);
      if (POWER == Power::INFINITE) return slice.position(i) == winner ? norm.sign(x[i]) : 0;
      if (POWER == Power::ONE) return norm.sign(x[i]);
      return direction(i) == 0 ? 0 : norm.sign(x[i]) * pow(fabs(direction(i)), A(p - 1));
    };
    bool shrinks = norm.exceeds(A(max_norm));
    A scale = A(max_norm) * inverse_root * norm.inverse_peak;
    slice.write(dX, [&](auto i) {
      return shrinks ? scale * (dy[i] - along * norm_slope(i)) : x[i] == x[i] ? dy[i] : x[i];
    });
  }
}
