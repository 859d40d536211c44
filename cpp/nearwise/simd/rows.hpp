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

// Zeroes all but the last `count` lanes.
template <class T>
[[gnu::always_inline]] inline Vector<T> last_lanes(Vector<T> vector, Index count) {
  constexpr Label<T> from_end[kMaxLanes] = {15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
  const Integers<T> lanes_after = load(from_end + kMaxLanes - kLanes<T>);
  return lanes_after < static_cast<Label<T>>(count) ? vector : Vector<T>{};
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

// The same for a wide row, in four sums, so that no multiply-add waits for the one before.
template <class T>
[[gnu::always_inline]] inline T wide_squared_distance(const T* a, const T* b, Index dim) {
  constexpr Index lanes = kLanes<T>;
  Vector<T> squares[4] = {};
  Index axis = 0;
  for (; axis + 4 * lanes <= dim; axis += 4 * lanes) {
    NEARWISE_UNROLLED for (Index part = 0; part < 4; ++part) {
      const Vector<T> difference = load(a + axis + part * lanes) - load(b + axis + part * lanes);
      squares[part] += difference * difference;
    }
  }
  for (; axis + lanes <= dim; axis += lanes) {
    const Vector<T> difference = load(a + axis) - load(b + axis);
    squares[0] += difference * difference;
  }
  const Vector<T> rest = last_lanes<T>(load(a + dim - lanes) - load(b + dim - lanes), dim - axis);
  return sum<T>((squares[0] + squares[1]) + (squares[2] + squares[3] + rest * rest));
}

template <class T>
void row_distances(const T* anchor, const T* rows, Index dim, const Row* items, Index count,
                   T* distances) {
  if (dim >= kWideAxes) {
    for (Index at = 0; at < count; ++at) {
      distances[at] = wide_squared_distance(anchor, rows + items[at] * dim, dim);
    }
    return;
  }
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

// Sums over the items in registers, `Vectors` of axes at a time, and the remainder in fewer.
template <class T, int Vectors = 8>
void add_differences(const T* anchor, const T* rows, Index stride, Index dim, const Row* items,
                     Index count, const T* weights, T* gradient) {
  constexpr Index lanes = kLanes<T>;
  // A last vector that is not full ends with the row, and so overlaps the one before it.
  Index axis = 0;
  for (; dim - axis > (Vectors - 1) * lanes; axis += Vectors * lanes) {
    const Index filled = smaller(dim - axis - (Vectors - 1) * lanes, lanes);
    const auto offset = [&](int part) {
      return axis + part * lanes - (part == Vectors - 1 ? lanes - filled : 0);
    };
    Vector<T> sums[Vectors] = {};
    for (Index at = 0; at < count; ++at) {
      const T* row = rows + items[at] * stride;
      NEARWISE_UNROLLED for (int part = 0; part < Vectors; ++part) {
        sums[part] += weights[at] * (load(anchor + offset(part)) - load(row + offset(part)));
      }
    }
    sums[Vectors - 1] = last_lanes<T>(sums[Vectors - 1], filled);
    NEARWISE_UNROLLED for (int part = 0; part < Vectors; ++part) {
      store(gradient + offset(part), load(gradient + offset(part)) + T{2} * sums[part]);
    }
  }
  if constexpr (Vectors > 1) {
    if (axis >= dim) return;
    add_differences<T, Vectors / 2>(anchor + axis, rows + axis, stride, dim - axis, items, count,
                                    weights, gradient + axis);
  }
}

template <class T>
void pair_distances(const T* rows, Index dim, const Pair* pairs, Index count, T* distances) {
  if (dim >= kWideAxes) {
    for (Index at = 0; at < count; ++at) {
      distances[at] =
          wide_squared_distance(rows + pairs[at].anchor * dim, rows + pairs[at].item * dim, dim);
    }
    return;
  }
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
