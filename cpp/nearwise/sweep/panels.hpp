// Points laid out for sweeping: items in panels, and anchors in an order that suits them.
#pragma once

#include <vector>

#include "nearwise/simd/dispatch.hpp"
#include "nearwise/sweep/frame.hpp"
#include "nearwise/sweep/spatial_order.hpp"

namespace nearwise {

// Points in a frame, in sweep order. A "position" is a place in that order.
template <class T>
struct OrderedPoints {
  Index dim = 0;
  Buffer<T> coordinates;          // [position][axis]
  std::vector<Row> rows;          // the caller's row numbers
  std::vector<Row> start_leaves;  // the position of an item nearby, where a sweep should start

  Index size() const { return static_cast<Index>(rows.size()); }
  const T* operator[](Index position) const { return &coordinates[position * dim]; }
};

// What the tile filter needs to know of a point besides its coordinates.
template <class T>
struct PointNorms {
  PointNorms(const T* point, const Frame<T>& frame);

  T half_norms[simd::kMaxStages];  // of each stage's own coordinates; the first less the allowance
  T error_bound;                   // how far rounding may have moved the point
};

template <class T>
class Panels {
 public:
  // With `classes`, a label for each row of `points`, the items go class by class.
  Panels(Matrix<const T> points, Selection items, Index n_anchors, const Team& team,
         const Row* classes = nullptr);

  const simd::Kernels<T>& kernels() const { return kernels_; }
  const Frame<T>& frame() const { return frame_; }
  const OrderedPoints<T>& items() const { return items_; }
  Index width() const { return kernels_.panel_width; }
  Index chunk_size() const { return width() * simd::kChunkPanels; }
  Index n_panels() const { return ceil_div(items_.size(), width()); }
  Index n_chunks() const { return ceil_div(items_.size(), chunk_size()); }
  const T* data() const { return panels_.data(); }

  simd::Chunk<T> chunk(Index number) const;
  // The panels of a chunk that hold the items from position `first_item` on.
  simd::PanelMask panels_from(Index chunk, Index first_item) const;

  // Other points in the items' frame, ordered by where they fall among the items.
  OrderedPoints<T> prepare_anchors(Matrix<const T> points, Selection anchors,
                                   const Team& team) const;
  // Makes pairs count that are within the item's reach, given by position, or the anchor's.
  void set_item_radii_sq(const std::vector<T>& radii_sq);
  // Slightly more than `radius_sq`, so that rounding in the filter cannot lose a pair on the edge.
  T pad_radius_sq(double radius_sq) const;
  // Frees the row-major copy of the items, which searches do not use.
  void drop_item_coordinates() { items_.coordinates = Buffer<T>(); }

 private:
  Index panel_size() const { return (frame_.stages().count + frame_.dim()) * width(); }
  void pack_chunk(Index chunk);

  const simd::Kernels<T>& kernels_;
  Frame<T> frame_;
  SpatialOrder<T> order_;
  OrderedPoints<T> items_;
  Buffer<T> panels_;
  Buffer<T> boxes_;
  std::vector<T> item_radius_sq_;
  std::vector<T> panel_radius_sq_;
};

}  // namespace nearwise
