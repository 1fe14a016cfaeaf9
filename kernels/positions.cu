#include "common.cuh"

// Y (rows, width): sines of the row number in the even columns, and cosines in the odd ones.
// As in thinc, a pair's exponent is twice the usual one, and a last odd column repeats the pair before it.
// A thread takes one column of ROWS rows. Angles are doubles, because late positions need the digits.
template <class T, int ROWS>
__global__ void position_encode(T* Y, i64 rows, i64 width, double period) {
  i64 first = thread_row() * ROWS;
  for_thread_columns<1>(width, [&](i64 column) {
    i64 pair = at_most(column / 2, at_least(width / 2 - 1, 0ll));
    double frequency = pow(period, -4.0 * pair / width);
    for (i64 row = first; row < first + ROWS && row < rows; row++)
      Y[row * width + column] = narrow<T>(Wide<T>(column % 2 ? cos(row * frequency) : sin(row * frequency)));
  });
}
