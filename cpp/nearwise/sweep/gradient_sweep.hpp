// The value and gradient of a loss that is a sum over anchors, each term a function of the
// anchor's distances to the items. A Loss provides, for anchors given by row number:
//
//   Reach start(anchor)        how far items can matter; Reach::limit is that squared distance
//   bool narrow(reach, anchor, distances, labels, count)   whether these distances shorten it
//   Term weigh(anchor, distances, labels, count)       turns each distance into its derivative
#pragma once

#include <memory>
#include <numeric>

#include "nearwise/sweep/block.hpp"
#include "nearwise/sweep/pairing.hpp"

namespace nearwise {

struct Term {
  double value;
  Index in_reach;  // roughly how many items have a derivative
};

// Every worker sums the items' gradient by itself. The team shrinks to keep the copies under this.
constexpr Index kGradientCopiesBytes = Index{1} << 30;

// Fewer than in a search, since each anchor holds a list.
constexpr Index kGradientBlockRows = Index{16} * simd::kStripRows;

namespace detail {

template <class T>
struct SweepPlan {
  Team team;
  const Panels<T>& panels;
  const Placed<T>& anchors;
  std::vector<Label<T>> labels;  // by item position, to the end of the last panel
  std::vector<Row> positions;    // by row; -1 if it is not an item
  Matrix<T> gradient;            // by row, in the frame's axes
};

// Takes a block by one of two routes: lists of the items in reach where those are few, and whole
// tiles where they are many.
template <class T, class Loss>
class GradientWorker {
 public:
  GradientWorker(const SweepPlan<T>& plan, const Loss& loss)
      : plan_(plan),
        panels_(plan.panels),
        kernels_(panels_.kernels()),
        loss_(loss),
        dim_(plan.anchors.dim),
        block_(panels_, plan.team),
        prefers_tiles_(panels_.n_chunks() == 1) {}

  void add_block(Index begin, Index end) {
    begin_ = begin;
    start_block(end);
    if (!prefers_tiles_) {
      if (add_lists()) return;
      start_block(end);
    }
    add_tiles();
  }

  double value() const { return value_; }

  void add_item_gradient(Index position, T* total) const {
    const Index width = panels_.width();
    if (row_gradient_.size() > 0) {
      const T* mine = &row_gradient_[position * dim_];
      for (Index axis = 0; axis < dim_; ++axis) total[axis] += mine[axis];
    }
    if (tile_gradient_.size() > 0) {
      const T* mine = &tile_gradient_[position / width * width * dim_ + position % width];
      for (Index axis = 0; axis < dim_; ++axis) total[axis] += mine[axis * width];
    }
  }

 private:
  struct List {
    Buffer<Row> items;
    Buffer<T> distances;
    Buffer<Label<T>> labels;
    Index size = 0;
  };

  Row row_of(Index anchor) const { return plan_.anchors.rows[begin_ + anchor]; }

  void start_block(Index end) {
    block_.load(plan_.anchors, begin_, end);
    for (Index anchor = 0; anchor < block_.size(); ++anchor) {
      reach_[anchor] = loss_.start(row_of(anchor));
      block_.set_reach(anchor, reach_[anchor].limit);
      lists_[anchor].size = 0;
    }
  }

  void narrow(Index anchor, const T* distances, const Label<T>* labels, Index count) {
    if (loss_.narrow(reach_[anchor], row_of(anchor), distances, labels, count)) {
      block_.set_reach(anchor, reach_[anchor].limit);
    }
  }

  // The share of pairs in reach at which the routes cost the same: a tile takes three vector
  // operations an axis and some twenty for the weights, and a listed pair about 40 + dim cycles.
  double break_even() const {
    const auto dim = static_cast<double>(dim_);
    return (2.5 * dim + 20) / (2 * static_cast<double>(kernels_.lanes) * (40 + dim));
  }

  void choose_next_route(Index in_reach, Index compared) {
    prefers_tiles_ = panels_.n_chunks() == 1 ||
                     static_cast<double>(in_reach) > break_even() * static_cast<double>(compared);
  }

  void append(Index anchor, const Row* items, Index count) {
    List& list = lists_[anchor];
    const Index start = list.size;
    const Index room = start + count + simd::kMostLanes;
    list.items.reserve(room, start);
    list.distances.reserve(room, start);
    list.labels.reserve(room, start);
    const Row self = plan_.positions[row_of(anchor)];
    for (Index at = 0; at < count; ++at) {
      list.items[list.size] = items[at];
      list.labels[list.size] = plan_.labels[items[at]];
      list.size += items[at] != self;
    }
    kernels_.row_distances(plan_.anchors[begin_ + anchor], panels_.items()[0], dim_,
                           &list.items[start], list.size - start, &list.distances[start]);
    narrow(anchor, &list.distances[start], &list.labels[start], list.size - start);
  }

  // False, with nothing added, if the lists grow so long that tiles are sure to be cheaper.
  bool add_lists() {
    const auto per_anchor = break_even() * static_cast<double>(panels_.items().size());
    Index allowance = block_.size() * (panels_.chunk_size() + static_cast<Index>(per_anchor));
    const Index compared = block_.sweep([&](Index anchor, const Row* items, Index count) {
      append(anchor, items, count);
      return (allowance -= count) >= 0;
    });
    if (allowance < 0) return false;

    if (row_gradient_.size() == 0) row_gradient_ = Buffer<T>(panels_.items().size() * dim_, 0);
    Index in_reach = 0;
    for (Index anchor = 0; anchor < block_.size(); ++anchor) {
      List& list = lists_[anchor];
      const Index padded = round_up(list.size, kernels_.lanes);
      std::fill(list.distances.data() + list.size, list.distances.data() + padded, kInfinity<T>);
      std::fill(list.labels.data() + list.size, list.labels.data() + padded, -1);
      in_reach += weigh(anchor, list.distances.data(), list.labels.data(), padded);
      kernels_.row_gradient(plan_.anchors[begin_ + anchor], panels_.items()[0], dim_,
                            list.items.data(), list.size, list.distances.data(),
                            plan_.gradient[row_of(anchor)], row_gradient_.data());
    }
    choose_next_route(in_reach, compared);
    return true;
  }

  Index weigh(Index anchor, T* distances, const Label<T>* labels, Index count) {
    const Term term = loss_.weigh(row_of(anchor), distances, labels, count);
    value_ += term.value;
    return term.in_reach;
  }

  // An odd number of cache lines, so that the strip's rows fall in different cache sets.
  Index tile_stride() const { return round_up(panels_.n_panels() * panels_.width(), 32) + 16; }
  T* tile_row(Index row) { return &tile_values_[row * tile_stride()]; }
  Index tile_columns() const { return static_cast<Index>(tile_panels_.size()) * panels_.width(); }
  Index rows_in(Index strip) const {
    return std::min<Index>(simd::kStripRows, block_.size() - strip * simd::kStripRows);
  }

  void append_tiles(Index strip, Index chunk) {
    const Index width = panels_.width();
    T* ends[simd::kStripRows];
    for (Index row = 0; row < simd::kStripRows; ++row) ends[row] = tile_row(row) + tile_columns();
    simd::PanelMask kept =
        kernels_.tile_distances(panels_.frame().stages(), block_.strip(strip), panels_.chunk(chunk),
                                panels_.panels_from(chunk, 0), ends);
    for (; kept != 0; kept &= kept - 1) {
      const Index panel = chunk * simd::kChunkPanels + __builtin_ctz(kept);
      std::copy_n(&plan_.labels[panel * width], width, &tile_labels_[tile_columns()]);
      panel_columns_[panel] = static_cast<Row>(tile_columns());
      tile_panels_.push_back(static_cast<Row>(panel));
    }
  }

  void hide_selves(Index strip) {
    const Index width = panels_.width();
    for (Index row = 0; row < rows_in(strip); ++row) {
      const Row self = plan_.positions[row_of(strip * simd::kStripRows + row)];
      if (self < 0 || panel_columns_[self / width] < 0) continue;
      tile_row(row)[panel_columns_[self / width] + self % width] = kInfinity<T>;
    }
  }

  void gather_tiles(Index strip) {
    for (const Row panel : tile_panels_) panel_columns_[panel] = -1;
    tile_panels_.clear();
    const Index home = block_.home_chunk(strip);
    append_tiles(strip, home);
    hide_selves(strip);
    if (panels_.n_chunks() == 1) return;

    for (Index row = 0; row < rows_in(strip); ++row) {
      narrow(strip * simd::kStripRows + row, tile_row(row), tile_labels_.data(), tile_columns());
    }
    for (Index chunk = 0; chunk < panels_.n_chunks(); ++chunk) {
      if (chunk != home) append_tiles(strip, chunk);
    }
    hide_selves(strip);
  }

  void add_tiles() {
    const Index lanes = kernels_.lanes;
    if (tile_gradient_.size() == 0) {
      tile_gradient_ = Buffer<T>(panels_.n_panels() * panels_.width() * dim_, 0);
      tile_values_ = Buffer<T>(simd::kStripRows * tile_stride());
      tile_labels_ = Buffer<Label<T>>(tile_stride());
      strip_gradient_ = Buffer<T>(dim_ * simd::kStripRows * lanes);
      panel_columns_.assign(panels_.n_panels(), -1);
    }
    Index in_reach = 0;
    Index compared = 0;
    for (Index strip = 0; strip < block_.n_strips(); ++strip) {
      plan_.team.check_cancelled();
      gather_tiles(strip);
      const Index first = strip * simd::kStripRows;
      const T* weights[simd::kStripRows];
      for (Index row = 0; row < simd::kStripRows; ++row) {
        weights[row] = tile_row(row);
        if (row < rows_in(strip)) {
          in_reach += weigh(first + row, tile_row(row), tile_labels_.data(), tile_columns());
        } else {
          std::fill_n(tile_row(row), tile_columns(), T{0});
        }
      }
      // The distances to the panels out of reach were a third of a full tile's work.
      compared += rows_in(strip) * (dim_ <= simd::kBoxAxes
                                        ? tile_columns()
                                        : (2 * tile_columns() + panels_.items().size()) / 3);

      std::fill_n(strip_gradient_.data(), strip_gradient_.size(), T{0});
      kernels_.tile_gradient(panels_.frame().stages(), block_.strip(strip), panels_.data(),
                             tile_panels_.data(), static_cast<Index>(tile_panels_.size()), weights,
                             strip_gradient_.data(), tile_gradient_.data());
      for (Index row = 0; row < rows_in(strip); ++row) {
        T* gradient = plan_.gradient[row_of(first + row)];
        for (Index axis = 0; axis < dim_; ++axis) {
          const T* parts = &strip_gradient_[(axis * simd::kStripRows + row) * lanes];
          gradient[axis] = std::accumulate(parts, parts + lanes, gradient[axis]);
        }
      }
    }
    choose_next_route(in_reach, compared);
  }

  const SweepPlan<T>& plan_;
  const Panels<T>& panels_;
  const simd::Kernels<T>& kernels_;
  const Loss& loss_;
  Index dim_;
  Block<T> block_;
  Index begin_ = 0;
  typename Loss::Reach reach_[kGradientBlockRows];
  bool prefers_tiles_;
  double value_ = 0;

  List lists_[kGradientBlockRows];
  Buffer<T> row_gradient_;  // [position][axis]

  std::vector<Row> tile_panels_;    // those in the current strip's reach
  std::vector<Row> panel_columns_;  // where each of them is in the strip's rows, or -1
  Buffer<T> tile_values_;           // the strip's distances, then their derivatives
  Buffer<Label<T>> tile_labels_;
  Buffer<T> strip_gradient_;
  Buffer<T> tile_gradient_;  // [panel][axis][item]
};

}  // namespace detail

// Returns the loss, and writes its gradient in every row of `pairing.points`.
template <class T, class Loss>
double gradient_sweep(const Pairing<T>& pairing, const Loss& loss, Matrix<T> gradient,
                      const Team& everyone) {
  const Index dim = pairing.points.cols;
  const Index n_items = pairing.items.size;
  const Index n_anchors = pairing.anchors.size;
  std::fill_n(gradient.data, gradient.rows * dim, T{0});
  if (n_items == 0 || n_anchors == 0) return 0;

  const Team team = everyone.for_work(3 * sweep_work(n_anchors, n_items, dim));
  const Panels<T> panels(pairing.points, pairing.items, n_anchors, team);
  const bool shared = pairing.is_all_against_all();
  const Placed<T> others =
      shared ? Placed<T>() : panels.place_anchors(pairing.points, pairing.anchors, team);
  detail::SweepPlan<T> plan{team,
                            panels,
                            shared ? panels.items() : others,
                            std::vector<Label<T>>(panels.n_panels() * panels.width(), -1),
                            std::vector<Row>(gradient.rows, -1),
                            gradient};
  for (Row position = 0; position < n_items; ++position) {
    const Row row = panels.items().rows[position];
    plan.labels[position] = pairing.labels[row];
    plan.positions[row] = position;
  }

  // Both routes' gradients, and the longest lists or the tiles of a strip.
  const Index bytes_per_worker = n_items * (2 * dim + 64) * Index{sizeof(T)};
  const Team sweepers = team.at_most(std::max<Index>(2, kGradientCopiesBytes / bytes_per_worker));
  std::vector<std::unique_ptr<detail::GradientWorker<T, Loss>>> workers(sweepers.size());
  const Index step = std::min(block_rows(n_anchors, sweepers), kGradientBlockRows);
  sweepers.deal(ceil_div(n_anchors, step), [&](Index block, int worker) {
    auto& mine = workers[worker];
    if (!mine) mine = std::make_unique<detail::GradientWorker<T, Loss>>(plan, loss);
    mine->add_block(block * step, std::min(n_anchors, (block + 1) * step));
  });

  workers.erase(std::remove(workers.begin(), workers.end(), nullptr), workers.end());
  team.share_ranges(n_items, 1024, [&](Index begin, Index end, int) {
    for (Index position = begin; position < end; ++position) {
      T* total = gradient[panels.items().rows[position]];
      for (const auto& worker : workers) worker->add_item_gradient(position, total);
    }
  });
  panels.frame().turn_back(gradient, team);

  double value = 0;
  for (const auto& worker : workers) value += worker->value();
  return value;
}

}  // namespace nearwise
