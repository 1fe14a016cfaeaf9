// The loop under every elementwise kernel: out[i] = f(inputs[i]...). `out` may be one of the inputs.
#pragma once
#include "common.cuh"

// Two 16-byte loads in flight per input and thread are enough to fill the memory bus.
constexpr int MAP_PACKS = 2;

template <class T, int V>
struct ThreadPacks {
  Pack<Wide<T>, V> packs[MAP_PACKS];
  DEVICE ThreadPacks(const T* first) {
    unrolled<MAP_PACKS>([&](int p) { packs[p] = load<V>(first + p * blockDim.x * V); });
  }
};

// A block covers blockDim.x * MAP_PACKS full packs. The last block takes what is left one value at a time.
template <class T, class F, class... Inputs>
DEVICE void map_elements(T* out, i64 size, F f, const Inputs*... inputs) {
  constexpr int V = FULL_PACK<T>;
  i64 span = blockDim.x * MAP_PACKS * V, start = blockIdx.x * span;
  if (start + span > size) {
#pragma unroll 1
    for (i64 i = start + threadIdx.x; i < size; i += blockDim.x) out[i] = narrow<T>(f(widen(inputs[i])...));
    return;
  }
  start += threadIdx.x * V;
  auto compute = [&](auto... loaded) {
    unrolled<MAP_PACKS>([&](int p) {
      Pack<Wide<T>, V> results;
#pragma unroll
      for (int v = 0; v < V; v++) results[v] = f(loaded.packs[p][v]...);
      store<V>(out + start + p * blockDim.x * V, results);
    });
  };
  compute(ThreadPacks<Inputs, V>(inputs + start)...);
}

// An array in any layout, seen as a matrix. ops/support/views.py describes it.
template <class T>
struct View {
  T* first;
  i64 row_bytes, column_bytes;
  DEVICE T& at(i64 row, i64 column) const {
    return *(T*)((char*)first + row * row_bytes + column * column_bytes);
  }
};

// `map_elements` on the same grid, for inputs that are views of matrices of this width, a value at a time.
// `out` is dense, unless it starts where `leading` does: it is then that view.
template <class T, class F, class... Others>
DEVICE void map_views(T* out, i64 size, i64 width, F f, View<const T> leading, Others... others) {
  i64 span = blockDim.x * MAP_PACKS * FULL_PACK<T>, start = blockIdx.x * span;
#pragma unroll 1
  for (i64 i = start + threadIdx.x; i < at_most(start + span, size); i += blockDim.x) {
    i64 row = u64(i) / u64(width), column = i - row * width;
    const T* from = &leading.at(row, column);
    T* to = out == leading.first ? const_cast<T*>(from) : out + i;
    *to = narrow<T>(f(widen(*from), widen(others.at(row, column))...));
  }
}
