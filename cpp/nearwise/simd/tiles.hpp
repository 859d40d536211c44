// A strip of anchors against panels of items, in registers.
#pragma once

#include "nearwise/simd/vector.hpp"

#define NEARWISE_UNROLLED _Pragma("GCC unroll 16")

namespace nearwise::simd {
namespace {

template <class T>
constexpr Index kWidth = 2 * kLanes<T>;

Index dimension(const Stages& stages) { return stages.ends[stages.count - 1]; }

template <class T>
Index panel_size(const Stages& stages) {
  return (stages.count + dimension(stages)) * kWidth<T>;
}

int lowest(std::uint32_t bits) { return __builtin_ctz(bits); }

// The panels whose boxes come within reach of the strip's box.
template <class T>
PanelMask panels_in_reach(const Stages& stages, const Strip<T>& strip, const Chunk<T>& chunk) {
  T longest = strip.reach[0];
  for (const T reach : strip.reach) longest = larger(longest, reach);
  const Index axes = smaller<Index>(dimension(stages), kBoxAxes);

  PanelMask near = 0;
  for (Index first = 0; first < kChunkPanels; first += kLanes<T>) {
    Vector<T> distance{};
    for (Index axis = 0; axis < axes; ++axis) {
      const T* low = chunk.boxes + 2 * axis * kChunkPanels + first;
      const T* high = low + kChunkPanels;
      const Vector<T> gap =
          larger(larger(load(low) - strip.high[axis], strip.low[axis] - load(high)), Vector<T>{});
      distance += gap * gap;
    }
    Vector<T> reach = splat(longest);
    if (chunk.panel_reach != nullptr) reach = larger(reach, load(chunk.panel_reach + first));
    near |= below<T>(distance, reach) << first;
  }
  return near;
}

// The tile holds ‖b‖²/2 - a·b, so a pair is in reach where that is below (reach - ‖a‖²)/2.
template <class T, bool ItemsHaveReach>
void scan_panel(const Stages& stages, const Strip<T>& strip, const Chunk<T>& chunk, Index panel,
                const T (&limits)[kMostStages][kStripRows], Hits& hits) {
  constexpr Index lanes = kLanes<T>;
  const T* norms = chunk.panels + panel * panel_size<T>(stages);
  const T* items = norms + stages.count * kWidth<T>;
  const T* anchors = strip.coordinates;

  const auto limit = [&](int stage, int row, int half) {
    if constexpr (ItemsHaveReach) {
      const Vector<T> reach = load(chunk.item_reach + panel * kWidth<T> + half * lanes);
      return larger(splat(limits[stage][row]), reach * T{0.5} - strip.half_norms[stage][row]);
    } else {
      return splat(limits[stage][row]);
    }
  };

  Vector<T> left[kStripRows];
  Vector<T> right[kStripRows];
  NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
    left[row] = load(norms);
    right[row] = load(norms + lanes);
  }
  for (int stage = 0;;) {
    const T* const stage_end = strip.coordinates + stages.ends[stage] * kStripRows;
#pragma GCC unroll 2
    for (; anchors != stage_end; anchors += kStripRows, items += kWidth<T>) {
      const Vector<T> left_items = load(items);
      const Vector<T> right_items = load(items + lanes);
      NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
        left[row] -= anchors[row] * left_items;
        right[row] -= anchors[row] * right_items;
      }
    }

    Vector<T> excess = splat(kInf<T>);
    NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
      // An empty lane under an infinite reach gives NaN, which `smaller` drops from the left.
      if constexpr (ItemsHaveReach) {
        excess = smaller(left[row] - limit(stage, row, 0), excess);
        excess = smaller(right[row] - limit(stage, row, 1), excess);
      } else {
        excess = smaller(smaller(left[row], right[row]) - limit(stage, row, 0), excess);
      }
    }
    if (below<T>(excess, Vector<T>{}) == 0) return;
    if (++stage == stages.count) break;

    norms += kWidth<T>;
    NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
      left[row] += load(norms);
      right[row] += load(norms + lanes);
    }
  }

  // Rows share words of bits, since each loop over a word costs a mispredicted branch.
  constexpr int rows_per_word = kWidth<T> <= 8 ? 6 : kWidth<T> <= 16 ? 3 : 2;
  std::uint64_t words[kStripRows / rows_per_word] = {};
  NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
    const std::uint64_t bits = below<T>(left[row], limit(stages.count - 1, row, 0)) |
                               below<T>(right[row], limit(stages.count - 1, row, 1)) << lanes;
    words[row / rows_per_word] |= bits << (row % rows_per_word * kWidth<T>);
  }
  const Index first_item = chunk.first_item + panel * kWidth<T>;
  for (int word = 0; word < kStripRows / rows_per_word; ++word) {
    for (std::uint64_t bits = words[word]; bits != 0; bits &= bits - 1) {
      const std::size_t bit = __builtin_ctzll(bits);
      const std::size_t row = word * rows_per_word + bit / kWidth<T>;
      hits.items[row][hits.counts[row]++] = static_cast<Row>(first_item + bit % kWidth<T>);
    }
  }
}

template <class T>
PanelMask find_hits(const Stages& stages, const Strip<T>& strip, const Chunk<T>& chunk,
                    PanelMask wanted, Hits& hits) {
  const PanelMask near = wanted & panels_in_reach(stages, strip, chunk);
  if (near == 0) return 0;

  T limits[kMostStages][kStripRows];
  for (int stage = 0; stage < stages.count; ++stage) {
    for (int row = 0; row < kStripRows; ++row) {
      limits[stage][row] = strip.reach[row] / 2 - strip.half_norms[stage][row];
    }
  }
  for (Index& count : hits.counts) count = 0;
  for (PanelMask rest = near; rest != 0; rest &= rest - 1) {
    if (chunk.item_reach != nullptr) {
      scan_panel<T, true>(stages, strip, chunk, lowest(rest), limits, hits);
    } else {
      scan_panel<T, false>(stages, strip, chunk, lowest(rest), limits, hits);
    }
  }
  return near;
}

template <class T>
PanelMask tile_distances(const Stages& stages, const Strip<T>& strip, const Chunk<T>& chunk,
                         PanelMask wanted, T* const* rows) {
  constexpr Index lanes = kLanes<T>;
  const Index dim = dimension(stages);
  PanelMask kept = 0;
  Index written = 0;
  for (PanelMask rest = wanted & panels_in_reach(stages, strip, chunk); rest != 0;
       rest &= rest - 1) {
    const T* norms = chunk.panels + lowest(rest) * panel_size<T>(stages);
    std::uint32_t any_in_reach = 0;
    // Half a panel at a time: the differences need registers too.
    for (Index half = 0; half < kWidth<T>; half += lanes) {
      const T* items = norms + stages.count * kWidth<T> + half;
      const Vector<T> start = load(norms + half) < kInf<T> ? Vector<T>{} : splat(kInf<T>);
      Vector<T> distances[kStripRows];
      NEARWISE_UNROLLED for (auto& distance : distances) distance = start;
      for (Index axis = 0; axis < dim; ++axis) {
        const Vector<T> item = load(items + axis * kWidth<T>);
        NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
          const Vector<T> difference = strip.coordinates[axis * kStripRows + row] - item;
          distances[row] += difference * difference;
        }
      }
      Vector<T> excess = splat(kInf<T>);
      NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
        store(rows[row] + written + half, distances[row]);
        excess = smaller(distances[row] - strip.reach[row], excess);
      }
      any_in_reach |= below<T>(excess, Vector<T>{});
    }
    if (any_in_reach != 0) {
      kept |= PanelMask{1} << lowest(rest);
      written += kWidth<T>;
    }
  }
  return kept;
}

template <class T>
void tile_gradient(const Stages& stages, const Strip<T>& strip, const T* all_panels,
                   const Row* panels, Index count, const T* const* weights, T* strip_gradient,
                   T* item_gradient) {
  constexpr Index lanes = kLanes<T>;
  const Index dim = dimension(stages);
  // Panels go in batches whose weights stay in the first-level cache while the axes pass.
  const Index batch = dim <= kBoxAxes ? 16 : 4;
  const T* rows[kStripRows];
  for (int row = 0; row < kStripRows; ++row) rows[row] = weights[row];
  const Index stride = panel_size<T>(stages);

  for (Index first = 0; first < count; first += batch) {
    const Index last = smaller(count, first + batch);
    for (Index axis = 0; axis < dim; ++axis) {
      const T* items = all_panels + (stages.count + axis) * kWidth<T>;
      Vector<T> anchors[kStripRows];
      Vector<T> pulls[kStripRows] = {};
      NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
        anchors[row] = splat(strip.coordinates[axis * kStripRows + row]);
      }
      for (Index at = first; at < last; ++at) {
        const Index panel = panels[at];
        NEARWISE_UNROLLED for (Index half = 0; half < kWidth<T>; half += lanes) {
          const Vector<T> item = load(items + panel * stride + half);
          Vector<T> pull{};
          NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
            const Vector<T> weight = load(rows[row] + at * kWidth<T> + half);
            const Vector<T> difference = anchors[row] - item;
            pulls[row] += weight * difference;
            pull += weight * difference;
          }
          T* gradient = item_gradient + (panel * dim + axis) * kWidth<T> + half;
          store(gradient, load(gradient) - T{2} * pull);
        }
      }
      NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
        T* gradient = strip_gradient + (axis * kStripRows + row) * lanes;
        store(gradient, load(gradient) + T{2} * pulls[row]);
      }
    }
  }
}

}  // namespace
}  // namespace nearwise::simd
