// The interface of the vector kernels. Code for every instruction set includes this header, so it
// defines no functions: the linker keeps one copy of an inline function, which might be AVX-512's.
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
// From this many axes, reading a row takes longer than finding it.
constexpr Index kWideAxes = 64;
// So many listed items are measured together, so that their reads from memory overlap.
constexpr int kListedAtOnce = 8;
// An exact distance is summed in this many parts.
constexpr Index kExactParts = 8;

// Bit p stands for panel p of a chunk.
using PanelMask = std::uint32_t;

// Partial-distance pruning: a tile sums its distances in stages of coordinates, and is dropped
// after a stage if every partial distance is already outside the radius.
struct Stages {
  int count;
  Index ends[kMaxStages];  // the last is the dimension
};

template <class T>
struct Strip {
  const T* coordinates;                  // [axis][row]
  T half_norms[kMaxStages][kStripRows];  // up to each stage's end, less the rounding error
  T radius_sq[kStripRows];               // -inf for a padding row
  T low[kBoxAxes];
  T high[kBoxAxes];
  bool is_lone;  // whether all rows but the first are padding
};

template <class T>
struct Chunk {
  // Each panel is [stage][item] half norms, infinite where it has no item, then [axis][item].
  const T* panels;
  const T* boxes;  // [axis][low, high][panel]
  // Null unless items have radii too: one for each item, and the largest in each panel.
  const T* item_radius_sq;
  const T* panel_radius_sq;
  Row first_item;
};

struct Hits {
  Row* items[kStripRows];  // room for a whole chunk
  Index counts[kStripRows];
  Index tiles;  // a running count of the tiles that passed the box test
  // Each stage's recent net saving, in coordinates. Its check is skipped while this is negative.
  Index credit[kMaxStages];
};

// For a sample of neighbours. A pair's key is its squared distance less its noise. Each row has a
// limit on the keys of other classes, and one on those of its own.
template <class T>
struct KeyedStrip {
  const T* coordinates;  // [axis][row]
  T norms[kStripRows];
  Label<T> labels[kStripRows];
  T limits[2][kStripRows];
  const T* noise[kStripRows];  // by item
};

template <class T>
struct KeyedItems {
  const T* panels;  // [panel][axis][item]
  Index dim;
  const T* norms;
  const Label<T>* labels;
  const T* limits[2];
};

// Bit b stands for the item first_item + b.
struct KeyedHit {
  Row row;
  Row first_item;
  std::uint32_t bits;
};

template <class T>
struct Minima {
  T any;
  T own_class;
};

// A matrix product packs its right factor in blocks of this size, which stay in a 512 KiB L2 cache.
constexpr Index kPackedBytes = Index{256} << 10;
// It sums this many terms in registers, and copies a transposed left factor this many rows at once.
constexpr Index kMaxDepth = 384;
constexpr Index kCopiedRows = 48;

// Lists of `values` and `labels` are padded with infinite distances to a multiple of `lanes`.
template <class T>
struct Kernels {
  Index lanes;
  Index panel_width;

  // Lists the pairs that may be inside the anchor's radius, or the item's if it has one. No such
  // pair is missed. Returns false if every tile was dropped, and then the lists are stale.
  bool (*find_hits)(const Stages&, const Strip<T>&, const Chunk<T>&, PanelMask, Hits&);
  // Appends to each of the strip's `rows` its distances, computed from differences, to the panels
  // that have an item inside a radius of the strip. Returns those panels.
  PanelMask (*tile_distances)(const Stages&, const Strip<T>&, const Chunk<T>&, PanelMask,
                              T* const* rows);
  // Adds the gradient of Σ weight × distance over the tiles of the listed panels.
  // `item_gradient` is [panel][axis][item], and `strip_gradient` is [axis][row][lane].
  void (*tile_gradient)(const Stages&, const Strip<T>&, const T* all_panels, const Row* panels,
                        Index count, const T* const* weights, T* strip_gradient, T* item_gradient);

  // Sums (a - b)² in float64, axis i into part i % kExactParts, with no fused multiply-add. Stops
  // after the last whole set of parts, and returns how many axes those were.
  Index (*sum_squares)(const T* a, const T* b, Index dim, double* parts);
  // Σ sign (a - b)², which is the same in both orders.
  T (*signed_distance)(const T* a, const T* b, const T* signs, Index dim);

  // Distances and gradient for one anchor and listed rows of a row-major matrix.
  void (*row_distances)(const T* anchor, const T* rows, Index dim, const Row* items, Index count,
                        T* distances);
  void (*row_gradient)(const T* anchor, const T* rows, Index dim, const Row* items, Index count,
                       const T* weights, T* anchor_gradient, T* item_gradient);

  // Adds 2 Σ weight × (anchor - row), over the first `dim` axes of rows that are `stride` apart.
  // The rows must have kMaxLanes axes up to the last of those.
  void (*add_differences)(const T* anchor, const T* rows, Index stride, Index dim, const Row* items,
                          Index count, const T* weights, T* gradient);

  // Distances and gradient for listed pairs of rows. Only the anchors' gradient is computed.
  void (*pair_distances)(const T* rows, Index dim, const Pair* pairs, Index count, T* distances);
  void (*pair_gradient)(const T* rows, Index dim, const Pair* pairs, Index count, const T* weights,
                        T* gradient);

  Minima<T> (*minima)(const T* values, const Label<T>* labels, Index count, Label<T> own);
  // Replaces distances up to `radius_sq` with exp(nearest - distance), and the rest with 0. Sums
  // those of other classes into sums[0] and of class `own` into sums[1]. Returns how many it kept.
  Index (*exponentiate)(T* values, const Label<T>* labels, Index count, Label<T> own, T nearest,
                        T radius_sq, double* sums);
  void (*scale_by_class)(T* values, const Label<T>* labels, Index count, Label<T> own,
                         T other_factor, T own_factor);
  // Returns weight × Σ [margin - distance]₊ over all margins and the items of other classes.
  // Each distance becomes its derivative, and `slopes` the margins'.
  double (*hinge)(T* values, const Label<T>* labels, Index count, Label<T> own, const T* margins,
                  Index n_margins, T weight, T* slopes, Index* in_radius);

  // Sets c to a b, or adds that to it. c's rows are contiguous. `packed` has room for a block of b
  // with its columns padded to kMaxLanes, and `copied` for kCopiedRows × kMaxDepth values.
  void (*multiply)(Strided<const T> a, Strided<const T> b, Strided<T> c, bool adds, T* packed,
                   T* copied);
  // Turns an anchor's dot products into squared distances, given the squared norms. Lists the items
  // where that cancelled more than three bits, and returns how many.
  Index (*expand_squares)(T* values, T anchor_norm, const T* norms, Index count, Row* inexact);
  double (*total)(const T* values, Index count);
  // Of vectors that need no padding.
  T (*dot)(const T* first, const T* second, Index count);
  // Those of each row of a matrix with one vector, written `step` apart.
  void (*row_dots)(const T* rows, Index n_rows, const T* vector, Index dim, T* dots, Index step);

  // Σ value × (target - centre), and the scaling of each value by factor × (target - centre).
  double (*moment)(const T* values, const T* targets, Index count, T centre);
  void (*scale_by_offset)(T* values, const T* targets, Index count, T centre, T factor);
  // Turns an anchor's dot products into √(squared distance + smoothing), or inf for the items of
  // group `own`, and writes those to `copy` too.
  void (*plain_distances)(T* values, T anchor_norm, const T* norms, const Label<T>* groups,
                          Index count, Label<T> own, T smoothing, T* copy);
  // Divides in place, adds each quotient to its place in `totals`, and returns their sum.
  T (*divide)(T* values, const T* divisors, Index count, T* totals);
  // Turns an anchor's dot products into exp(-squared distance × both scales), and sums them so too.
  T (*affinities)(T* values, T anchor_norm, const T* norms, T anchor_scale, const T* scales,
                  Index count, T* totals);

  // Lists each row of the strip with each panel in which a key is below either end's limit, and
  // returns how many those are. `keys` gets a panel's worth for each.
  Index (*find_keys)(const KeyedStrip<T>&, const KeyedItems<T>&, Index begin, Index end,
                     KeyedHit* hits, T* keys);
  // For the next four, `dim` is a multiple of `lanes`, and a padded list one of kMaxLanes.
  // Adds to each value the squared distance to that item of a padded list.
  void (*list_distances)(const T* anchor, const T* rows, Index dim, const Row* items, Index count,
                         T* values);
  // Returns the squared error of a padded list's vote, less the variance that sampling adds to it.
  // Each value becomes the derivative in it, and the offsets are lost.
  T (*listed_vote)(T* values, T* offsets, const T* targets, Index count, T own, T cutoff);
  // Keeps the slopes of a padded list that pass their thresholds in size, raised to `resolution` if
  // they are smaller. Moves them and their items to the front, and returns how many they are.
  Index (*round_slopes)(T* slopes, Row* items, Index count, const T* thresholds, T resolution);
  // Adds the gradient of Σ slope × squared distance at both ends, from `axis` on.
  void (*list_gradient)(const T* rows, Index dim, Index axis, Row anchor, const Row* items,
                        Index count, const T* slopes, T* gradient);
};

// One step of a tridiagonal reduction: A loses last_v last_wᵀ + last_w last_vᵀ, and then
// `product` gains A v.
struct Reflections {
  const double* last_v;
  const double* last_w;
  const double* v;
  double* product;
};

struct Table {
  Kernels<float> float32;
  Kernels<double> float64;
  // Does the part of a step that some rows of A's lower triangle hold.
  void (*reflect_rows)(const Reflections&, double* matrix, Index stride, Index begin, Index end);
};

extern const Table baseline_table;
extern const Table avx2_table;
extern const Table avx512_table;

}  // namespace nearwise::simd
