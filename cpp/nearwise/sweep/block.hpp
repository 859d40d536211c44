// The tile loop: a block of anchors against all the items, with a consumer for the near pairs.
#pragma once

#include <optional>

#include "nearwise/sweep/panels.hpp"

namespace nearwise {

// Enough anchors that a chunk of items, once in cache, is used many times.
constexpr Index kMaxBlockRows = Index{40} * simd::kStripRows;

// Blocks small enough that every worker gets several.
inline Index block_rows(Index n_anchors, const Team& team) {
  const Index even_split = ceil_div(n_anchors, team.size() == 1 ? 1 : Index{8} * team.size());
  return std::clamp<Index>(round_up(even_split, simd::kStripRows), simd::kStripRows, kMaxBlockRows);
}

// One worker's current anchors, numbered from 0.
template <class T>
class Block {
 public:
  Block(const Panels<T>& panels, const Team& team)
      : panels_(panels),
        team_(team),
        coordinates_(kMaxBlockRows * panels.frame().dim()),
        hit_items_(simd::kStripRows * panels.chunk_size()) {
    for (int row = 0; row < simd::kStripRows; ++row) {
      hits_.items[row] = &hit_items_[row * panels.chunk_size()];
    }
  }

  // Loads the anchors at positions begin..end, each with an infinite radius.
  void load(const OrderedPoints<T>& anchors, Index begin, Index end);

  Index size() const { return size_; }
  Index n_strips() const { return ceil_div(size_, simd::kStripRows); }
  const simd::Strip<T>& strip(Index number) const { return strips_[number]; }
  Index start_chunk(Index strip) const { return start_leaves_[strip] / panels_.chunk_size(); }

  void set_radius_sq(Index anchor, double radius_sq) {
    strips_[anchor / simd::kStripRows].radius_sq[anchor % simd::kStripRows] =
        panels_.pad_radius_sq(radius_sq);
  }

  // Has later sweeps pass over the panels of a chunk in which no position is wanted.
  template <class Wanted>
  void skip_unwanted(Index chunk, Wanted is_wanted);

  // Calls consume(anchor, item positions, count) with every item that may be inside an anchor's
  // radius, from position `first_item` on. The consumer may shrink the radius as it goes, and ends
  // the sweep by returning false. Returns how many pairs passed the box test.
  template <class Consume>
  Index sweep(Consume&& consume, Index first_item = 0);

 private:
  template <class Consume>
  bool scan(Index strip, const simd::Chunk<T>& chunk, simd::PanelMask wanted, Consume& consume);

  const Panels<T>& panels_;
  Team team_;
  Buffer<T> coordinates_;
  Buffer<Row> hit_items_;
  simd::Strip<T> strips_[kMaxBlockRows / simd::kStripRows];
  Index start_leaves_[kMaxBlockRows / simd::kStripRows];
  Index size_ = 0;
  simd::Hits hits_{};
  std::vector<std::optional<simd::PanelMask>> skipped_;  // by chunk, once any has been examined
};

template <class T>
void Block<T>::load(const OrderedPoints<T>& anchors, Index begin, Index end) {
  const Index dim = anchors.dim;
  size_ = end - begin;
  for (Index number = 0; number < n_strips(); ++number) {
    const Index first = begin + number * simd::kStripRows;
    T* coordinates = &coordinates_[number * simd::kStripRows * dim];
    simd::Strip<T>& strip = strips_[number];
    strip.coordinates = coordinates;
    strip.is_lone = first + 1 == end;
    std::fill_n(strip.low, simd::kBoxAxes, kInfinity<T>);
    std::fill_n(strip.high, simd::kBoxAxes, -kInfinity<T>);
    start_leaves_[number] = anchors.start_leaves[std::min(first + simd::kStripRows / 2, end - 1)];

    for (int row = 0; row < simd::kStripRows; ++row) {
      const T* point = anchors[std::min(first + row, end - 1)];
      const PointNorms<T> point_norms(point, panels_.frame());
      strip.radius_sq[row] = first + row < end ? kInfinity<T> : -kInfinity<T>;
      T half_norm = 0;
      for (int stage = 0; stage < panels_.frame().stages().count; ++stage) {
        half_norm += point_norms.half_norms[stage];
        strip.half_norms[stage][row] = half_norm;
      }
      for (Index axis = 0; axis < dim; ++axis) {
        coordinates[axis * simd::kStripRows + row] = point[axis];
      }
      for (Index axis = 0; axis < std::min<Index>(dim, simd::kBoxAxes); ++axis) {
        strip.low[axis] = std::min(strip.low[axis], point[axis] - point_norms.error_bound);
        strip.high[axis] = std::max(strip.high[axis], point[axis] + point_norms.error_bound);
      }
    }
  }
}

template <class T>
template <class Wanted>
void Block<T>::skip_unwanted(Index chunk, Wanted is_wanted) {
  skipped_.resize(panels_.n_chunks());
  if (skipped_[chunk]) return;
  simd::PanelMask skipped = 0;
  for (Index panel = 0; panel < simd::kChunkPanels; ++panel) {
    Index at = chunk * panels_.chunk_size() + panel * panels_.width();
    const Index end = std::min(at + panels_.width(), panels_.items().size());
    while (at < end && !is_wanted(at)) ++at;
    skipped |= simd::PanelMask{at >= end} << panel;
  }
  skipped_[chunk] = skipped;
}

template <class T>
template <class Consume>
bool Block<T>::scan(Index strip, const simd::Chunk<T>& chunk, simd::PanelMask wanted,
                    Consume& consume) {
  if (!skipped_.empty()) wanted &= ~skipped_[chunk.first_item / panels_.chunk_size()].value_or(0);
  if (wanted == 0) return true;
  if (!panels_.kernels().find_hits(panels_.frame().stages(), strips_[strip], chunk, wanted,
                                   hits_)) {
    return true;
  }
  const Index first = strip * simd::kStripRows;
  for (Index row = 0; row < std::min<Index>(simd::kStripRows, size_ - first); ++row) {
    if (hits_.counts[row] > 0 && !consume(first + row, hits_.items[row], hits_.counts[row])) {
      return false;
    }
  }
  return true;
}

template <class T>
template <class Consume>
Index Block<T>::sweep(Consume&& consume, Index first_item) {
  hits_.tiles = 0;
  bool keep_going = panels_.n_chunks() > 0;

  // Each strip scans its own leaf first, then groups of panels around it that double in size. A
  // radius that depends on the nearest items is then small before most of the work.
  for (Index strip = 0; keep_going && strip < n_strips(); ++strip) {
    const Index chunk_number = start_chunk(strip);
    const simd::PanelMask present = panels_.panels_from(chunk_number, first_item);
    const Index start_panel = start_leaves_[strip] / panels_.width() % simd::kChunkPanels;
    simd::PanelMask done = 0;
    for (Index span = 1; keep_going && span <= simd::kChunkPanels; span *= 2) {
      const simd::PanelMask group = ((simd::PanelMask{1} << span) - 1)
                                    << (start_panel / span * span);
      const simd::PanelMask wanted = group & present & ~done;
      if (wanted != 0) keep_going = scan(strip, panels_.chunk(chunk_number), wanted, consume);
      done = group;
    }
  }

  Index start_chunks[kMaxBlockRows / simd::kStripRows];
  for (Index strip = 0; strip < n_strips(); ++strip) start_chunks[strip] = start_chunk(strip);
  for (Index step = 0; keep_going && step < panels_.n_chunks(); ++step) {
    const Index number = alternating_index(start_chunks[n_strips() / 2], step, panels_.n_chunks());
    const simd::PanelMask wanted = panels_.panels_from(number, first_item);
    if (wanted == 0) continue;
    if (step % 64 == 63) team_.check_cancelled();
    const simd::Chunk<T> chunk = panels_.chunk(number);
    for (Index strip = 0; keep_going && strip < n_strips(); ++strip) {
      if (number != start_chunks[strip]) keep_going = scan(strip, chunk, wanted, consume);
    }
  }
  return hits_.tiles * simd::kStripRows * panels_.width();
}

// Runs visit(state, begin, end) on every block of anchors. Each worker makes its own state.
template <class MakeState, class Visit>
void for_each_block(Index n_anchors, const Team& team, MakeState make_state, Visit visit) {
  std::vector<decltype(make_state())> states(team.size());
  team.parallel_for_ranges(n_anchors, block_rows(n_anchors, team),
                           [&](Index begin, Index end, int worker) {
                             if (!states[worker]) states[worker] = make_state();
                             visit(*states[worker], begin, end);
                           });
}

// The multiply-adds in a full sweep.
inline double sweep_work(Index n_anchors, Index n_items, Index dim) {
  return static_cast<double>(n_anchors) * static_cast<double>(n_items) *
         static_cast<double>(dim + 8);
}

}  // namespace nearwise
