// A block's loss and gradient by whole tiles, for narrow rows where many pairs count.
#pragma once

#include <numeric>

#include "nearwise/sweep/sweep_state.hpp"

namespace nearwise {

template <class T, class Loss>
class TileRoute {
 public:
  explicit TileRoute(SweepState<T, Loss>& state)
      : state_(state),
        panels_(state.plan.panels),
        kernels_(panels_.kernels()),
        dim_(panels_.frame().dim()),
        width_(panels_.width()),
        // An odd number of cache lines, so that a strip's rows fall in different cache sets.
        stride_(round_up(panels_.n_panels() * width_, 32) + 16),
        gradient_(panels_.n_panels() * width_ * dim_, 0),
        // With many wide items, four strips share each pass over a chunk, to reuse it in cache.
        bands_(dim_ > simd::kBoxAxes && panels_.n_chunks() > 1 ? 4 : 1) {
    for (Band& band : bands_) {
      band.values = Buffer<T>(simd::kStripRows * stride_);
      band.labels = Buffer<Label<T>>(stride_);
      band.lane_sums = Buffer<T>(dim_ * simd::kStripRows * kernels_.lanes);
      band.columns.assign(panels_.n_panels(), -1);
    }
  }

  // Returns how many pairs were in the tiles kept.
  Index add_block() {
    Index kept = 0;
    const Index n_strips = state_.block.n_strips();
    for (Index first = 0; first < n_strips; first += static_cast<Index>(bands_.size())) {
      state_.plan.team.check_cancelled();
      const Index count = std::min(static_cast<Index>(bands_.size()), n_strips - first);
      const auto each_band = [&](auto visit) { std::for_each_n(bands_.begin(), count, visit); };

      for (Index at = 0; at < count; ++at) start_band(bands_[at], first + at);
      for (Index chunk = 0; chunk < panels_.n_chunks(); ++chunk) {
        each_band([&](Band& band) {
          if (chunk != band.start_chunk) append(band, chunk);
        });
      }
      each_band([&](Band& band) { kept += evaluate(band); });
      for (Index chunk = 0; chunk < panels_.n_chunks(); ++chunk) {
        each_band([&](Band& band) { accumulate_gradient(band, chunk); });
      }
      each_band([&](Band& band) { add_anchor_gradients(band); });
    }
    return kept;
  }

  void add_item_gradient(Index position, T* total) const {
    const T* partial = &gradient_[position / width_ * width_ * dim_ + position % width_];
    for (Index axis = 0; axis < dim_; ++axis) total[axis] += partial[axis * width_];
  }

 private:
  // A strip and the panels inside its radius: those of its start chunk, then the rest in order.
  struct Band {
    Index strip = 0;
    Index rows = 0;
    Index start_chunk = 0;
    Index n_done = 0;  // how many of the panels have been added to the gradient
    std::vector<Row> panels;
    std::vector<Row> columns;  // where each panel is in the rows, or -1
    Buffer<T> values;          // distances, then their derivatives
    Buffer<Label<T>> labels;
    Buffer<T> lane_sums;  // the strip's gradient, not yet summed over lanes
  };

  static Index anchor(const Band& band, Index row) { return band.strip * simd::kStripRows + row; }
  Index size(const Band& band) const { return static_cast<Index>(band.panels.size()) * width_; }
  T* row_of(Band& band, Index row) const { return &band.values[row * stride_]; }

  void start_band(Band& band, Index strip) {
    for (const Row panel : band.panels) band.columns[panel] = -1;
    band.panels.clear();
    band.strip = strip;
    band.rows = std::min<Index>(simd::kStripRows, state_.block.size() - anchor(band, 0));
    band.start_chunk = state_.block.start_chunk(strip);
    band.n_done = 0;
    std::fill_n(band.lane_sums.data(), band.lane_sums.size(), T{0});

    append(band, band.start_chunk);
    if (panels_.n_chunks() == 1) return;
    mask_self_pairs(band);
    for (Index row = 0; row < band.rows; ++row) {
      state_.shrink_radius(anchor(band, row), row_of(band, row), band.labels.data(), size(band));
    }
  }

  void append(Band& band, Index chunk) {
    T* ends[simd::kStripRows];
    for (Index row = 0; row < simd::kStripRows; ++row) ends[row] = row_of(band, row) + size(band);
    simd::PanelMask kept =
        kernels_.tile_distances(panels_.frame().stages(), state_.block.strip(band.strip),
                                panels_.chunk(chunk), panels_.panels_from(chunk, 0), ends);
    for (; kept != 0; kept &= kept - 1) {
      const Index panel = chunk * simd::kChunkPanels + __builtin_ctz(kept);
      std::copy_n(&state_.plan.labels[panel * width_], width_, &band.labels[size(band)]);
      band.columns[panel] = static_cast<Row>(size(band));
      band.panels.push_back(static_cast<Row>(panel));
    }
  }

  void mask_self_pairs(Band& band) {
    for (Index row = 0; row < band.rows; ++row) {
      const Row self = state_.position(anchor(band, row));
      if (self < 0 || band.columns[self / width_] < 0) continue;
      row_of(band, row)[band.columns[self / width_] + self % width_] = kInfinity<T>;
    }
  }

  Index evaluate(Band& band) {
    mask_self_pairs(band);
    for (Index row = 0; row < simd::kStripRows; ++row) {
      if (row < band.rows) {
        state_.evaluate(anchor(band, row), row_of(band, row), band.labels.data(), size(band));
      } else {
        std::fill_n(row_of(band, row), size(band), T{0});
      }
    }
    return band.rows * size(band);
  }

  // Adds the gradient of the band's next panels, up to the end of `chunk`.
  void accumulate_gradient(Band& band, Index chunk) {
    const Row* begin = band.panels.data() + band.n_done;
    const Row* listed = band.panels.data() + band.panels.size();
    const Row* end = std::find_if(begin, listed, [&](Row panel) {
      return panel / simd::kChunkPanels > chunk && panel / simd::kChunkPanels != band.start_chunk;
    });
    if (begin == end) return;
    const T* weights[simd::kStripRows];
    for (Index row = 0; row < simd::kStripRows; ++row) {
      weights[row] = row_of(band, row) + band.n_done * width_;
    }
    kernels_.tile_gradient(panels_.frame().stages(), state_.block.strip(band.strip), panels_.data(),
                           begin, end - begin, weights, band.lane_sums.data(), gradient_.data());
    band.n_done += end - begin;
  }

  void add_anchor_gradients(const Band& band) {
    for (Index row = 0; row < band.rows; ++row) {
      T* gradient = state_.gradient(anchor(band, row));
      for (Index axis = 0; axis < dim_; ++axis) {
        const T* parts = &band.lane_sums[(axis * simd::kStripRows + row) * kernels_.lanes];
        gradient[axis] = std::accumulate(parts, parts + kernels_.lanes, gradient[axis]);
      }
    }
  }

  SweepState<T, Loss>& state_;
  const Panels<T>& panels_;
  const simd::Kernels<T>& kernels_;
  Index dim_;
  Index width_;
  Index stride_;
  Buffer<T> gradient_;  // [panel][axis][item]
  std::vector<Band> bands_;
};

}  // namespace nearwise
