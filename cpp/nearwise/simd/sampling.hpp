// Sampled neighbours: the tiles that find them, and one anchor against those that it has listed.
#pragma once

#include "nearwise/simd/tiles.hpp"

namespace nearwise::simd {
namespace {

template <class T>
Index find_keys(const KeyedStrip<T>& strip, const KeyedItems<T>& items, Index begin, Index end,
                KeyedHit* hits, T* keys) {
  constexpr Index lanes = kLanes<T>;
  Index count = 0;
  for (Index first = begin; first < end; first += kWidth<T>) {
    Vector<T> dots[kStripRows][2] = {};
    const T* panel = items.panels + first * items.dim;
    const T* anchors = strip.coordinates;
    for (Index axis = 0; axis < items.dim; ++axis, panel += kWidth<T>, anchors += kStripRows) {
      const Vector<T> left = load(panel);
      const Vector<T> right = load(panel + lanes);
      NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
        const Vector<T> anchor = splat(anchors[row]);
        dots[row][0] += anchor * left;
        dots[row][1] += anchor * right;
      }
    }
    NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
      std::uint32_t bits = 0;
      NEARWISE_UNROLLED for (int half = 0; half < 2; ++half) {
        const Index at = first + half * lanes;
        const Vector<T> key = (strip.norms[row] + load(items.norms + at)) - T{2} * dots[row][half] -
                              load(strip.noise[row] + at);
        const Vector<T> own = larger(splat(strip.limits[1][row]), load(items.limits[1] + at));
        const Vector<T> other = larger(splat(strip.limits[0][row]), load(items.limits[0] + at));
        const Vector<T> limit = load(items.labels + at) == strip.labels[row] ? own : other;
        store(keys + count * kWidth<T> + half * lanes, key);
        bits |= below<T>(key, limit) << (half * lanes);
      }
      // Written whether or not it is kept, since a branch would be mispredicted.
      hits[count] = {row, static_cast<Row>(first), bits};
      count += bits != 0;
    }
  }
  return count;
}

template <class T>
void list_distances(const T* anchor, const T* rows, Index dim, const Row* items, Index count,
                    T* values) {
  for (Index at = 0; at < count; at += kListedAtOnce) {
    const T* from[kListedAtOnce];
    Vector<T> squares[kListedAtOnce] = {};
    NEARWISE_UNROLLED for (int item = 0; item < kListedAtOnce; ++item) {
      from[item] = rows + items[at + item] * dim;
    }
    for (Index axis = 0; axis < dim; axis += kLanes<T>) {
      const Vector<T> own = load(anchor + axis);
      NEARWISE_UNROLLED for (int item = 0; item < kListedAtOnce; ++item) {
        const Vector<T> difference = own - load(from[item] + axis);
        squares[item] += difference * difference;
      }
    }
    NEARWISE_UNROLLED for (int item = 0; item < kListedAtOnce; ++item) {
      values[at + item] += sum<T>(squares[item]);
    }
  }
}

// With q an item's share of the vote, r its target less the vote, and c its chance of not being
// listed, the variance is Σ c q² r².
template <class T>
T listed_vote(T* values, T* offsets, const T* targets, Index count, T own, T cutoff) {
  const auto each = [count](auto visit) {
    for (Index at = 0; at < count; at += kLanes<T>) visit(at);
  };
  Vector<T> least = splat(kInf<T>);
  each([&](Index at) { least = smaller(least, load(values + at)); });
  const T nearest = minimum<T>(least);

  Vector<T> weights{};
  Vector<T> moments{};
  each([&](Index at) {
    const Vector<T> gap = load(values + at) - nearest;
    const Vector<T> weight = gap <= cutoff ? exponential<T>(-gap) : Vector<T>{};
    store(values + at, weight);
    weights += weight;
    moments += weight * (load(targets + at) - own);
  });
  const T total = sum<T>(weights);
  if (total == 0) return 0;
  const T error = sum<T>(moments) / total;

  Vector<T> firsts{};
  Vector<T> seconds{};
  each([&](Index at) {
    const Vector<T> offset = smaller(larger(load(offsets + at), splat(T{-80})), Vector<T>{});
    const Vector<T> share = load(values + at) * (1 / total);
    const Vector<T> residual = load(targets + at) - own - error;
    const Vector<T> first = (1 - exponential<T>(offset)) * share * share * residual;
    store(values + at, share);
    store(offsets + at, first * residual);
    firsts += first;
    seconds += first * residual;
  });
  const T variance = sum<T>(seconds);
  const T pull = error + sum<T>(firsts);
  each([&](Index at) {
    const Vector<T> residual = load(targets + at) - own - error;
    store(values + at, 2 * (load(offsets + at) - load(values + at) * (pull * residual + variance)));
  });
  return error * error - variance;
}

template <class T>
Index round_slopes(T* slopes, Row* items, Index count, const T* thresholds, T resolution) {
  Index kept = 0;
  for (Index at = 0; at < count; at += kLanes<T>) {
    const Vector<T> slope = load(slopes + at);
    const Vector<T> size = larger(slope, -slope);
    const Vector<T> raised = larger(size, splat(resolution));
    const Vector<T> rounded_slope = slope < 0 ? -raised : raised;
    const std::uint32_t bits = below<T>(load(thresholds + at), size);
    NEARWISE_UNROLLED for (int lane = 0; lane < kLanes<T>; ++lane) {
      slopes[kept] = rounded_slope[lane];
      items[kept] = items[at + lane];
      kept += (bits >> lane) & 1;
    }
  }
  return kept;
}

// `Vectors` of axes at a time, whose terms for the anchor are summed in registers.
template <class T, int Vectors = 4>
void list_gradient(const T* rows, Index dim, Index axis, Row anchor, const Row* items, Index count,
                   const T* slopes, T* gradient) {
  constexpr Index lanes = kLanes<T>;
  for (; axis + Vectors * lanes <= dim; axis += Vectors * lanes) {
    const Index own = anchor * dim + axis;
    Vector<T> point[Vectors];
    Vector<T> sums[Vectors] = {};
    NEARWISE_UNROLLED for (int part = 0; part < Vectors; ++part) {
      point[part] = load(rows + own + part * lanes);
    }
    for (Index at = 0; at < count; ++at) {
      const Index other = items[at] * dim + axis;
      const T scale = 2 * slopes[at];
      NEARWISE_UNROLLED for (int part = 0; part < Vectors; ++part) {
        const Index place = other + part * lanes;
        const Vector<T> term = scale * (point[part] - load(rows + place));
        sums[part] += term;
        store(gradient + place, load(gradient + place) - term);
      }
    }
    NEARWISE_UNROLLED for (int part = 0; part < Vectors; ++part) {
      store(gradient + own + part * lanes, load(gradient + own + part * lanes) + sums[part]);
    }
  }
  if constexpr (Vectors > 1) {
    list_gradient<T, Vectors / 2>(rows, dim, axis, anchor, items, count, slopes, gradient);
  }
}

}  // namespace
}  // namespace nearwise::simd
