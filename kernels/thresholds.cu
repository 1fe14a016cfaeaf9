// `threshold` for integers, which a float could not hold exactly. U carries the bits of any dtype.
#include "common.cuh"

// Y = `replacement` where X is at most `limit`, and `kept` elsewhere. One thread per value.
template <class U, class I>
__global__ void replace_up_to(U* Y, const U* kept, const I* X, i64 size, i64 limit, i64 replacement) {
  i64 i = thread_index();
  if (i < size) Y[i] = X[i] <= I(limit) ? U(replacement) : kept[i];
}
