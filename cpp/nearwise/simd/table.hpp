// What the vector kernels offer. This header is seen by code compiled for every instruction set,
// so it holds data alone: of an inline function the linker would keep one copy, maybe AVX-512's.
#pragma once

#include "nearwise/support/types.hpp"

namespace nearwise::simd {

// A tile is a strip of anchors against a panel of items, two vectors wide. Six rows make twelve
// accumulators, which with three operands fit in sixteen registers.
constexpr int kStripRows = 6;
constexpr int kChunkPanels = 16;
constexpr int kMaxLanes = 16;
// Bounding boxes cover this many leading coordinates.
constexpr int kBoxAxes = 8;
constexpr int kMaxStages = 8;

// Bit p stands for panel p of a chunk.
using PanelMask = std::uint32_t;

// A tile adds up its distances in stages, and is dropped once all of them are out of reach.
struct Stages {
  int count;
  Index ends[kMaxStages];  // the last is the dimension
};

template <class T>
struct Strip {
  const T* coordinates;                  // [axis][row]
  T half_norms[kMaxStages][kStripRows];  // up to each stage's end, less the rounding allowance
  T radius_sq[kStripRows];               // squared; -inf for a row that only fills the strip
  T low[kBoxAxes];
  T high[kBoxAxes];
};

template <class T>
struct Chunk {
  // Each panel is [stage][item] half norms, infinite where it has no item, then [axis][item].
  const T* panels;
  const T* boxes;  // [axis][low, high][panel]
  // Only where items have a reach too: one for each item, and the longest in each panel.
  const T* item_radius_sq;
  const T* panel_radius_sq;
  Row first_item;
};

struct Hits {
  Row* items[kStripRows];  // room for a whole chunk
  Index counts[kStripRows];
  Index tiles;  // a running count of those that their boxes could not rule out
  // What each stage's check has saved of late, in coordinates. While negative it is not made.
  Index credit[kMaxStages];
};

template <class T>
struct Minima {
  T any;
  T own_class;
};

// Lists of `values` and `labels` are padded with infinite distances to a multiple of `lanes`.
template <class T>
struct Kernels {
  Index lanes;
  Index panel_width;

  // Lists the pairs whose distance may be within the anchor's reach, or the item's if it has one.
  // No such pair is missed. False if there are none, and then the lists are stale.
  bool (*find_hits)(const Stages&, const Strip<T>&, const Chunk<T>&, PanelMask, Hits&);
  // Appends to each of the strip's `rows` its exact distances to the panels that have an item in
  // reach, and returns those panels.
  PanelMask (*tile_distances)(const Stages&, const Strip<T>&, const Chunk<T>&, PanelMask,
                              T* const* rows);
  // Adds the gradient of Σ weight × distance over the tiles of the listed panels.
  // `item_gradient` is [panel][axis][item], and `strip_gradient` is [axis][row][lane].
  void (*tile_gradient)(const Stages&, const Strip<T>&, const T* all_panels, const Row* panels,
                        Index count, const T* const* weights, T* strip_gradient, T* item_gradient);

  // Writes Σ sign (anchor - item)² plus both offsets, over panels whose first row holds the items'
  // offsets, and returns the least.
  T (*signed_distances)(const T* anchor, T offset, const T* signs, Index dim, const T* panels,
                        Index n_panels, T* distances);

  // Distances and gradient for one anchor and listed rows of a row-major matrix.
  void (*row_distances)(const T* anchor, const T* rows, Index dim, const Row* items, Index count,
                        T* distances);
  void (*row_gradient)(const T* anchor, const T* rows, Index dim, const Row* items, Index count,
                       const T* weights, T* anchor_gradient, T* item_gradient);

  // And for listed pairs of its rows, where only the anchors' gradient is taken.
  void (*pair_distances)(const T* rows, Index dim, const Pair* pairs, Index count, T* distances);
  void (*pair_gradient)(const T* rows, Index dim, const Pair* pairs, Index count, const T* weights,
                        T* gradient);

  Minima<T> (*minima)(const T* values, const Label<T>* labels, Index count, Label<T> own);
  // Turns distances within `radius_sq` into exp(nearest - distance), and the rest into 0. Sums
  // those of other classes into sums[0] and of its own into sums[1]. Returns how many were in
  // reach.
  Index (*exponentiate)(T* values, const Label<T>* labels, Index count, Label<T> own, T nearest,
                        T radius_sq, double* sums);
  void (*scale_by_class)(T* values, const Label<T>* labels, Index count, Label<T> own,
                         T other_factor, T own_factor);
  // Returns weight × Σ [margin - distance]₊ over all margins and the items of other classes.
  // Each distance becomes its derivative, and `slopes` the margins'.
  double (*hinge)(T* values, const Label<T>* labels, Index count, Label<T> own, const T* margins,
                  Index n_margins, T weight, T* slopes, Index* in_radius);
};

struct Table {
  Kernels<float> float32;
  Kernels<double> float64;
};

extern const Table baseline_table;
extern const Table avx2_table;
extern const Table avx512_table;

}  // namespace nearwise::simd
