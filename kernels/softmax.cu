// The softmax of each slice (see slices.cuh) of X * sharpness, with X first clipped to +-limit.
#include "softmax.cuh"
#include "streamed.cuh"

template <class Slice, class T>
__global__ void __launch_bounds__(Slice::THREADS)
    softmax(T* Y, const T* X, double sharpness, double limit, SLICING) {
  using A = Wide<T>;
  for (Slice slice(SLICED); slice.block_has_work(); slice.next()) {
    auto x = slice.read(X);
    slice.write(Y,
                softmax_of(slice, A(sharpness), [&](auto i) { return clamp<A>(x[i], A(-limit), A(limit)); }));
  }
}

template <class Slice, class T>
__global__ void __launch_bounds__(Slice::THREADS)
    backprop_softmax(T* dX, const T* dY, const T* Y, double sharpness, SLICING) {
  using A = Wide<T>;
  for (Slice slice(SLICED); slice.block_has_work(); slice.next()) {
    auto dy = slice.read(dY);
    auto y = slice.read_other(Y);
    A expected = sum<A>(slice, [&](auto i) { return y[i] * dy[i]; });
    slice.write(dX, [&](auto i) { return y[i] * (dy[i] - expected) * A(sharpness); });
  }
}
