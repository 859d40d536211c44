// Scattered rows of a matrix: against one anchor, or in pairs.
#pragma once

#include "nearwise/simd/vector.hpp"

namespace nearwise::simd {
namespace {

// How many rows ahead to prefetch. The hardware prefetcher cannot predict scattered rows.
constexpr Index kPrefetchDistance = 4;

// Inlined, or GCC would see a function with no effect and drop its calls.
template <class T>
[[gnu::always_inline]] inline void prefetch_row(const T* row, Index dim) {
  for (Index axis = 0; axis < dim; axis += 64 / sizeof(T)) __builtin_prefetch(row + axis);
}

// Sums the axes from `axis` on in vectors of `Bytes`, and the remainder in narrower vectors.
template <class T, int Bytes = kVectorBytes>
[[gnu::always_inline]] inline T squared_distance(const T* a, const T* b, Index axis, Index dim) {
  if constexpr (Bytes == sizeof(T)) {
    return (a[axis] - b[axis]) * (a[axis] - b[axis]);
  } else {
    constexpr Index lanes = Bytes / sizeof(T);
    T total = 0;
    if (axis + lanes <= dim) {
      Vector<T, Bytes> squares{};
      for (; axis + lanes <= dim; axis += lanes) {
        const auto difference = load<Bytes>(a + axis) - load<Bytes>(b + axis);
        squares += difference * difference;
      }
      total = sum<T, Bytes>(squares);
    }
    return axis == dim ? total : total + squared_distance<T, Bytes / 2>(a, b, axis, dim);
  }
}

template <class T>
void row_distances(const T* anchor, const T* rows, Index dim, const Row* items, Index count,
                   T* distances) {
  for (Index at = 0; at < count; ++at) {
    if (at + kPrefetchDistance < count) {
      prefetch_row(rows + items[at + kPrefetchDistance] * dim, dim);
    }
    distances[at] = squared_distance(anchor, rows + items[at] * dim, 0, dim);
  }
}

template <class T, bool UpdatesItem, int Bytes = kVectorBytes>
[[gnu::always_inline]] inline void add_pair_gradient(const T* anchor, const T* item, T scale,
                                                     Index axis, Index dim, T* anchor_gradient,
                                                     T* item_gradient) {
  constexpr Index lanes = Bytes / sizeof(T);
  for (; axis + lanes <= dim; axis += lanes) {
    const auto term = scale * (load<Bytes>(anchor + axis) - load<Bytes>(item + axis));
    store(anchor_gradient + axis, load<Bytes>(anchor_gradient + axis) + term);
    if constexpr (UpdatesItem) {
      store(item_gradient + axis, load<Bytes>(item_gradient + axis) - term);
    }
  }
  if constexpr (lanes > 1) {
    if (axis == dim) return;
    add_pair_gradient<T, UpdatesItem, Bytes / 2>(anchor, item, scale, axis, dim, anchor_gradient,
                                                 item_gradient);
  }
}

template <class T>
void row_gradient(const T* anchor, const T* rows, Index dim, const Row* items, Index count,
                  const T* weights, T* anchor_gradient, T* item_gradient) {
  for (Index at = 0; at < count; ++at) {
    if (weights[at] == 0) continue;
    const Index offset = items[at] * dim;
    add_pair_gradient<T, true>(anchor, rows + offset, 2 * weights[at], 0, dim, anchor_gradient,
                               item_gradient + offset);
  }
}

template <class T>
void pair_distances(const T* rows, Index dim, const Pair* pairs, Index count, T* distances) {
  for (Index at = 0; at < count; ++at) {
    prefetch_row(rows + pairs[smaller(at + kPrefetchDistance, count - 1)].item * dim, dim);
    distances[at] =
        squared_distance(rows + pairs[at].anchor * dim, rows + pairs[at].item * dim, 0, dim);
  }
}

template <class T>
void pair_gradient(const T* rows, Index dim, const Pair* pairs, Index count, const T* weights,
                   T* gradient) {
  for (Index at = 0; at < count; ++at) {
    prefetch_row(rows + pairs[smaller(at + kPrefetchDistance, count - 1)].item * dim, dim);
    const Index offset = pairs[at].anchor * dim;
    add_pair_gradient<T, false>(rows + offset, rows + pairs[at].item * dim, 2 * weights[at], 0, dim,
                                gradient + offset, nullptr);
  }
}

}  // namespace
}  // namespace nearwise::simd
