// Applies any struct of activations.cuh to `size` values. `parameters` fill the struct's fields in order.
// The inputs are dense if `width` is 0, and otherwise views. One kernel takes both, to spare a compile.
#include "activations.cuh"
#include "elementwise.cuh"

template <template <class> class Activation, class T, class... Doubles>
__global__ void activate(T* Y, i64 size, i64 width, const T* X, i64 x_row_bytes, i64 x_column_bytes,
                         Doubles... parameters) {
  using A = Wide<T>;
  Activation<A> f{A(parameters)...};
  auto value = [&](A x) { return f.value(x); };
  if (width == 0) return map_elements(Y, size, value, X);
  map_views(Y, size, width, value, View<const T>{X, x_row_bytes, x_column_bytes});
}

template <template <class> class Activation, class T, class... Doubles>
__global__ void backprop_activate(T* dX, i64 size, i64 width, const T* dY, i64 dy_row_bytes,
                                  i64 dy_column_bytes, const T* X, i64 x_row_bytes, i64 x_column_bytes,
                                  Doubles... parameters) {
  using A = Wide<T>;
  Activation<A> f{A(parameters)...};
  auto backprop = [&](A dy, A x) { return chain_rule(f, dy, x); };
  if (width == 0) return map_elements(dX, size, backprop, dY, X);
  map_views(dX, size, width, backprop, View<const T>{dY, dy_row_bytes, dy_column_bytes},
            View<const T>{X, x_row_bytes, x_column_bytes});
}
