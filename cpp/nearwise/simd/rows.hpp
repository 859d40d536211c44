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

// The same for wide rows, several pairs at once, so that their reads from memory overlap.
// ends(at) gives a pair's two rows. Its sum does not depend on which pairs come with it.
template <class T, int Pairs = 4, class Ends>
[[gnu::always_inline]] inline void wide_distances(Ends ends, Index at, Index count, Index dim,
                                                  T* distances) {
  constexpr Index lanes = kLanes<T>;
  for (; at + Pairs <= count; at += Pairs) {
    const T* a[Pairs];
    const T* b[Pairs];
    NEARWISE_UNROLLED for (int pair = 0; pair < Pairs; ++pair) ends(at + pair, a[pair], b[pair]);
    Vector<T> squares[Pairs][2] = {};
    Index axis = 0;
    for (; axis + 2 * lanes <= dim; axis += 2 * lanes) {
      NEARWISE_UNROLLED for (int part = 0; part < 2; ++part) {
        NEARWISE_UNROLLED for (int pair = 0; pair < Pairs; ++pair) {
          const Vector<T> difference =
              load(a[pair] + axis + part * lanes) - load(b[pair] + axis + part * lanes);
          squares[pair][part] += difference * difference;
        }
      }
    }
    // The last vector ends with the row, and so may overlap the one before it.
    for (; axis < dim; axis += lanes) {
      const Index start = smaller(axis, dim - lanes);
      NEARWISE_UNROLLED for (int pair = 0; pair < Pairs; ++pair) {
        const Vector<T> difference =
            last_lanes<T>(load(a[pair] + start) - load(b[pair] + start), dim - axis);
        squares[pair][0] += difference * difference;
      }
    }
    NEARWISE_UNROLLED for (int pair = 0; pair < Pairs; ++pair) {
      distances[at + pair] = sum<T>(squares[pair][0] + squares[pair][1]);
    }
  }
  if constexpr (Pairs > 1) wide_distances<T, Pairs / 2>(ends, at, count, dim, distances);
}

template <class T>
void row_distances(const T* anchor, const T* rows, Index dim, const Row* items, Index count,
                   T* distances) {
  if (dim >= kWideAxes) {
    const auto ends = [&](Index at, const T*& a, const T*& b) {
      a = anchor;
      b = rows + items[at] * dim;
    };
    return wide_distances(ends, 0, count, dim, distances);
  }
  for (Index at = 0; at < count; ++at) {
    if (at + kPrefetchDistance < count) {
      prefetch_row(rows + items[at + kPrefetchDistance] * dim, dim);
    }
    distances[at] = squared_distance(anchor, rows + items[at] * dim, 0, dim);
  }
}

inline Vector<double> load_doubles(const double* from) { return load(from); }

inline Vector<double> load_doubles(const float* from) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return _mm256_cvtps_pd(_mm_loadu_ps(from));  // GCC would convert each half by itself
#else
  return __builtin_convertvector(load<kVectorBytes / 2>(from), Vector<double>);
#endif
}

template <class T>
Index sum_squares(const T* a, const T* b, Index dim, double* parts) {
  constexpr Index lanes = kLanes<double>;
  Vector<double> sums[kExactParts / lanes] = {};
  Index axis = 0;
  for (; axis + kExactParts <= dim; axis += kExactParts) {
    NEARWISE_UNROLLED for (Index at = 0; at < kExactParts; at += lanes) {
      const Vector<double> difference = load_doubles(a + axis + at) - load_doubles(b + axis + at);
      sums[at / lanes] += rounded(difference * difference);
    }
  }
  __builtin_memcpy(parts, sums, sizeof sums);
  return axis;
}

template <class T>
T signed_distance(const T* a, const T* b, const T* signs, Index dim) {
  constexpr Index lanes = kLanes<T>;
  const auto term = [&](Index axis) {
    const Vector<T> difference = load(a + axis) - load(b + axis);
    return load(signs + axis) * difference * difference;
  };
  Vector<T> parts[2] = {};
  Index axis = 0;
  for (; axis + 2 * lanes <= dim; axis += 2 * lanes) {
    parts[0] += term(axis);
    parts[1] += term(axis + lanes);
  }
  T total = sum<T>(parts[0] + parts[1]);
  for (; axis < dim; ++axis) total += signs[axis] * (a[axis] - b[axis]) * (a[axis] - b[axis]);
  return total;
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

// Σ weight × (anchor - row), summed in registers.
template <class T, int Vectors>
[[gnu::always_inline]] inline void sum_differences(const T* anchor, const T* rows, Index stride,
                                                   const Row* items, Index count, const T* weights,
                                                   Vector<T>* sums) {
  Vector<T> own[Vectors];
  NEARWISE_UNROLLED for (int part = 0; part < Vectors; ++part) own[part] =
      load(anchor + part * kLanes<T>);
  for (Index at = 0; at < count; ++at) {
    const T* row = rows + items[at] * stride;
    NEARWISE_UNROLLED for (int part = 0; part < Vectors; ++part) {
      sums[part] += weights[at] * (own[part] - load(row + part * kLanes<T>));
    }
  }
}

// `Vectors` of axes at a time, and the remainder in fewer.
template <class T, int Vectors = 6>
void add_differences(const T* anchor, const T* rows, Index stride, Index dim, const Row* items,
                     Index count, const T* weights, T* gradient) {
  constexpr Index lanes = kLanes<T>;
  Index axis = 0;
  for (; axis + Vectors * lanes <= dim; axis += Vectors * lanes) {
    Vector<T> sums[Vectors] = {};
    sum_differences<T, Vectors>(anchor + axis, rows + axis, stride, items, count, weights, sums);
    NEARWISE_UNROLLED for (int part = 0; part < Vectors; ++part) {
      T* to = gradient + axis + part * lanes;
      store(to, load(to) + T{2} * sums[part]);
    }
  }
  if (axis == dim) return;
  if constexpr (Vectors > 1) {
    add_differences<T, (Vectors + 1) / 2>(anchor + axis, rows + axis, stride, dim - axis, items,
                                          count, weights, gradient + axis);
  } else {
    // A last vector that is not full ends with the row, and so overlaps the one before it.
    const Index start = dim - lanes;
    Vector<T> last{};
    sum_differences<T, 1>(anchor + start, rows + start, stride, items, count, weights, &last);
    store(gradient + start, load(gradient + start) + T{2} * last_lanes<T>(last, dim - axis));
  }
}

template <class T>
void pair_distances(const T* rows, Index dim, const Pair* pairs, Index count, T* distances) {
  if (dim >= kWideAxes) {
    const auto ends = [&](Index at, const T*& a, const T*& b) {
      a = rows + pairs[at].anchor * dim;
      b = rows + pairs[at].item * dim;
    };
    return wide_distances(ends, 0, count, dim, distances);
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
