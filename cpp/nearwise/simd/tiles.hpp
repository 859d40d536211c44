// A strip of anchors against panels of items, in registers.
#pragma once

#include "nearwise/simd/vector.hpp"

namespace nearwise::simd {
namespace {

template <class T>
constexpr Index kWidth = 2 * kLanes<T>;

// Checking whether a tile can be dropped costs about as much as this many of its coordinates.
constexpr Index kCheckCost = 3;
constexpr Index kMaxCredit = 1024;

Index dimension(const Stages& stages) { return stages.ends[stages.count - 1]; }

template <class T>
Index panel_size(const Stages& stages) {
  return (stages.count + dimension(stages)) * kWidth<T>;
}

// The box test: the panels whose bounding boxes are within the largest radius of the strip's box.
template <class T>
PanelMask panels_in_radius(const Stages& stages, const Strip<T>& strip, const Chunk<T>& chunk) {
  T max_radius_sq = strip.radius_sq[0];
  for (const T radius_sq : strip.radius_sq) max_radius_sq = larger(max_radius_sq, radius_sq);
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
    Vector<T> radius_sq = splat(max_radius_sq);
    if (chunk.panel_radius_sq != nullptr) {
      radius_sq = larger(radius_sq, load(chunk.panel_radius_sq + first));
    }
    near |= below<T>(distance, radius_sq) << first;
  }
  return near;
}

// A tile holds ‖b‖²/2 - a·b. A pair is inside the radius where that is below (radius_sq - ‖a‖²)/2.
template <class T, int Rows>
struct Tile {
  Vector<T> left[Rows];
  Vector<T> right[Rows];
  Index panel;
};

// Adds the stages from `first` to `stage` to the tiles, keeps those with a pair still inside the
// radius, and returns how many. No branch depends on the data, so consecutive tiles can overlap.
template <class T, int Rows, bool IsFirst, bool ItemsHaveRadius>
Index advance(const Stages& stages, int first, int stage, const Strip<T>& strip,
              const Chunk<T>& chunk, Tile<T, Rows>* tiles, Index count) {
  constexpr Index lanes = kLanes<T>;
  const Index first_axis = IsFirst ? 0 : stages.ends[first - 1];
  const T* const first_anchors = strip.coordinates + first_axis * kStripRows;
  const T* const last_anchors = strip.coordinates + stages.ends[stage] * kStripRows;
  const Index stride = panel_size<T>(stages);
  const T* const all_norms = chunk.panels + first * kWidth<T>;
  const T* const all_items = chunk.panels + (stages.count + first_axis) * kWidth<T>;
  // Volatile keeps these in memory, at one load each. In registers they would spill the tile.
  volatile Vector<T> limits[Rows];
  volatile Vector<T> half_norms[Rows];
  for (int row = 0; row < Rows; ++row) {
    limits[row] = splat(strip.radius_sq[row] / 2 - strip.half_norms[stage][row]);
    if constexpr (ItemsHaveRadius) half_norms[row] = splat(strip.half_norms[stage][row]);
  }

  Index kept = 0;
  for (Index at = 0; at < count; ++at) {
    const Index panel = tiles[at].panel;
    const T* norms = all_norms + panel * stride;
    const T* items = all_items + panel * stride;
    Vector<T> left_norms = load(norms);
    Vector<T> right_norms = load(norms + lanes);
    for (int later = 1; later <= stage - first; ++later) {
      left_norms += load(norms + later * kWidth<T>);
      right_norms += load(norms + later * kWidth<T> + lanes);
    }
    Vector<T> left[Rows];
    Vector<T> right[Rows];
    NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
      left[row] = IsFirst ? left_norms : left_norms + tiles[at].left[row];
      right[row] = IsFirst ? right_norms : right_norms + tiles[at].right[row];
    }
    const T* anchors = first_anchors;
    do {
      const Vector<T> left_items = load(items);
      const Vector<T> right_items = load(items + lanes);
      NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
        left[row] -= anchors[row] * left_items;
        right[row] -= anchors[row] * right_items;
      }
      anchors += kStripRows;
      items += kWidth<T>;
    } while (anchors != last_anchors);

    // Only the sign bits of this matter: one is set where a pair is inside the radius.
    Integers<T> signs{};
    NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
      tiles[kept].left[row] = left[row];
      tiles[kept].right[row] = right[row];
      signs |= as_integers<T>(smaller(left[row], right[row]) - limits[row]);
    }
    if constexpr (ItemsHaveRadius) {
      Vector<T> nearest_left = left[0] + half_norms[0];
      Vector<T> nearest_right = right[0] + half_norms[0];
      NEARWISE_UNROLLED for (int row = 1; row < Rows; ++row) {
        nearest_left = smaller(nearest_left, left[row] + half_norms[row]);
        nearest_right = smaller(nearest_right, right[row] + half_norms[row]);
      }
      const T* radius_sq = chunk.item_radius_sq + panel * kWidth<T>;
      signs |= as_integers<T>(nearest_left - load(radius_sq) * T{0.5}) |
               as_integers<T>(nearest_right - load(radius_sq + lanes) * T{0.5});
    }
    tiles[kept].panel = panel;
    kept += any_negative<T>(signs);
  }
  return kept;
}

// The tiles' bits are gathered first, so that each row's hits cost few mispredicted branches.
template <class T, int Rows, bool ItemsHaveRadius>
void list_hits(const Strip<T>& strip, const T* half_norms, const Chunk<T>& chunk,
               const Tile<T, Rows>* tiles, Index count, Hits& hits) {
  constexpr Index lanes = kLanes<T>;
  constexpr Index tiles_per_word = 64 / kWidth<T>;
  for (int row = 0; row < Rows; ++row) {
    Row* next = hits.items[row];
    for (Index first = 0; first < count; first += tiles_per_word) {
      std::uint64_t bits = 0;
      for (Index at = first; at < smaller(count, first + tiles_per_word); ++at) {
        Vector<T> left_radius_sq = splat(strip.radius_sq[row]);
        Vector<T> right_radius_sq = left_radius_sq;
        if constexpr (ItemsHaveRadius) {
          const T* radius_sq = chunk.item_radius_sq + tiles[at].panel * kWidth<T>;
          left_radius_sq = larger(left_radius_sq, load(radius_sq));
          right_radius_sq = larger(right_radius_sq, load(radius_sq + lanes));
        }
        const std::uint64_t found =
            below<T>(tiles[at].left[row], left_radius_sq * T{0.5} - half_norms[row]) |
            below<T>(tiles[at].right[row], right_radius_sq * T{0.5} - half_norms[row]) << lanes;
        bits |= found << ((at - first) * kWidth<T>);
      }
      for (; bits != 0; bits &= bits - 1) {
        const std::size_t bit = __builtin_ctzll(bits);
        const Index panel = tiles[first + bit / kWidth<T>].panel;
        *next++ = static_cast<Row>(chunk.first_item + panel * kWidth<T> + bit % kWidth<T>);
      }
    }
    hits.counts[row] = next - hits.items[row];
  }
}

template <class T, int Rows, bool ItemsHaveRadius>
bool scan_panels(const Stages& stages, const Strip<T>& strip, const Chunk<T>& chunk,
                 PanelMask panels, Hits& hits) {
  Tile<T, Rows> tiles[kChunkPanels];
  Index count = 0;
  for (; panels != 0; panels &= panels - 1) tiles[count++].panel = lowest(panels);
  hits.tiles += count;
  for (int first = 0, stage = 0; stage < stages.count && count > 0; ++stage) {
    Index& credit = hits.credit[stage];
    if (stage + 1 < stages.count && credit < 0) {
      credit += 2;  // so that a skipped check is eventually tried again
      continue;
    }
    const Index kept = first == 0 ? advance<T, Rows, true, ItemsHaveRadius>(stages, 0, stage, strip,
                                                                            chunk, tiles, count)
                                  : advance<T, Rows, false, ItemsHaveRadius>(
                                        stages, first, stage, strip, chunk, tiles, count);
    if (stage + 1 < stages.count) {
      const Index saved = (count - kept) * (stages.ends[stage + 1] - stages.ends[stage]);
      credit = smaller(credit + saved - kCheckCost * count, kMaxCredit);
    }
    count = kept;
    first = stage + 1;
  }
  if (count == 0) return false;
  list_hits<T, Rows, ItemsHaveRadius>(strip, strip.half_norms[stages.count - 1], chunk, tiles,
                                      count, hits);
  return true;
}

template <class T>
bool find_hits(const Stages& stages, const Strip<T>& strip, const Chunk<T>& chunk, PanelMask wanted,
               Hits& hits) {
  const PanelMask near = wanted & panels_in_radius(stages, strip, chunk);
  if (near == 0) return false;
  if (chunk.item_radius_sq != nullptr)
    return scan_panels<T, kStripRows, true>(stages, strip, chunk, near, hits);
  return strip.is_lone ? scan_panels<T, 1, false>(stages, strip, chunk, near, hits)
                       : scan_panels<T, kStripRows, false>(stages, strip, chunk, near, hits);
}

template <class T>
PanelMask tile_distances(const Stages& stages, const Strip<T>& strip, const Chunk<T>& chunk,
                         PanelMask wanted, T* const* rows) {
  constexpr Index lanes = kLanes<T>;
  const Index dim = dimension(stages);
  PanelMask kept = 0;
  Index written = 0;
  for (PanelMask rest = wanted & panels_in_radius(stages, strip, chunk); rest != 0;
       rest &= rest - 1) {
    const T* norms = chunk.panels + lowest(rest) * panel_size<T>(stages);
    std::uint32_t any_in_radius = 0;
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
        excess = smaller(distances[row] - strip.radius_sq[row], excess);
      }
      any_in_radius |= below<T>(excess, Vector<T>{});
    }
    if (any_in_radius != 0) {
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
  // Panels go in batches whose weights stay in the L1 cache during the loop over axes.
  const Index batch = dim <= kBoxAxes ? 16 : 8;
  const T* rows[kStripRows];
  for (int row = 0; row < kStripRows; ++row) rows[row] = weights[row];
  const Index stride = panel_size<T>(stages);

  for (Index first = 0; first < count; first += batch) {
    const Index last = smaller(count, first + batch);
    for (Index axis = 0; axis < dim; ++axis) {
      const T* items = all_panels + (stages.count + axis) * kWidth<T>;
      Vector<T> anchors[kStripRows];
      Vector<T> anchor_sums[kStripRows] = {};
      NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
        anchors[row] = splat(strip.coordinates[axis * kStripRows + row]);
      }
      for (Index at = first; at < last; ++at) {
        const Index panel = panels[at];
        NEARWISE_UNROLLED for (Index half = 0; half < kWidth<T>; half += lanes) {
          const Vector<T> item = load(items + panel * stride + half);
          Vector<T> item_sum{};
          NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
            const Vector<T> weight = load(rows[row] + at * kWidth<T> + half);
            const Vector<T> difference = anchors[row] - item;
            anchor_sums[row] += weight * difference;
            item_sum += weight * difference;
          }
          T* gradient = item_gradient + (panel * dim + axis) * kWidth<T> + half;
          store(gradient, load(gradient) - T{2} * item_sum);
        }
      }
      NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
        T* gradient = strip_gradient + (axis * kStripRows + row) * lanes;
        store(gradient, load(gradient) + T{2} * anchor_sums[row]);
      }
    }
  }
}

}  // namespace
}  // namespace nearwise::simd
