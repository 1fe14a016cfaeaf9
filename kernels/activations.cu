// Applies any struct of activations.cuh to `size` values. `parameters` fill the struct's fields in order.
#include "activations.cuh"
#include "elementwise.cuh"

template <template <class> class Activation, class T, class... Doubles>
__global__ void activate(T* Y, const T* X, i64 size, Doubles... parameters) {
  using A = Wide<T>;
  Activation<A> f{A(parameters)...};
  map_elements(Y, size, [&](A x) { return f.value(x); }, X);
}

template <template <class> class Activation, class T, class... Doubles>
__global__ void backprop_activate(T* dX, const T* dY, const T* X, i64 size, Doubles... parameters) {
  using A = Wide<T>;
  Activation<A> f{A(parameters)...};
  auto chain_rule = [&](A dy, A x) {
    A slope = f.derivative(x), dx = dy * (x == x ? slope : x);
    return is_flat(f, x) ? 0 : dx;
  };
  map_elements(dX, size, chain_rule, dY, X);
}
