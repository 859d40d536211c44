// The memory layout of a sweep: items packed into panels, and anchors sorted by k-d tree leaf.
#pragma once

#include <vector>

#include "nearwise/simd/dispatch.hpp"
#include "nearwise/sweep/frame.hpp"
#include "nearwise/sweep/spatial_order.hpp"

namespace nearwise {

// A row-major copy of some rows.
template <class T>
Buffer<T> gather(Matrix<const T> points, Selection rows, const Team& team) {
  Buffer<T> copy(rows.size * points.cols);
  team.for_work(16.0 * static_cast<double>(copy.size()))
      .parallel_for_ranges(rows.size, 256, [&](Index begin, Index end, int) {
        for (Index at = begin; at < end; ++at) {
          std::copy_n(points[rows[at]], points.cols, &copy[at * points.cols]);
        }
      });
  return copy;
}

// Points in a frame, in sweep order. A "position" is an index into that order.
template <class T>
struct OrderedPoints {
  Index dim = 0;
  Buffer<T> coordinates;          // [position][axis]
  std::vector<Row> rows;          // the caller's row numbers
  std::vector<Row> start_leaves;  // an item position in each point's k-d tree leaf

  Index size() const { return static_cast<Index>(rows.size()); }
  const T* operator[](Index position) const { return &coordinates[position * dim]; }
};

// What the tile filter needs to know of a point besides its coordinates.
template <class T>
struct PointNorms {
  PointNorms(const T* point, const Frame<T>& frame);

  // Half the squared norm of each stage's own coordinates. The first is reduced by the point's part
  // of the rounding error, so that the filter underestimates distances.
  T half_norms[simd::kMaxStages];
  T error_bound;  // on how far rounding has moved the point
};

template <class T>
class Panels {
 public:
  // With `classes`, a label for each row of `points`, the items are sorted by class first.
  Panels(Frame<T> frame, StoredRows<T> points, Selection items, const Team& team,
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

  // Other points in the items' frame, sorted by the k-d tree leaf that they fall in.
  OrderedPoints<T> prepare_anchors(StoredRows<T> points, Selection anchors, const Team& team) const;
  // Gives each item, by position, a radius. A pair is then a hit if it is inside either end's.
  void set_item_radii_sq(const std::vector<T>& radii_sq);
  // Slightly more than `radius_sq`, so that rounding cannot lose a pair on the boundary.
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
