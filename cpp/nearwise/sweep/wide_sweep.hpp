// The pruned sweep for wide rows. Its blocks go in waves: each lists its pairs, and then the
// workers share out the rows of the gradient, so that none needs a copy of it.
#pragma once

#include <cmath>
#include <utility>

#include "nearwise/sweep/hit_lists.hpp"

namespace nearwise {

// A block's pairs that have a derivative, listed under both of their ends: a symmetric CSR matrix
// without its empty rows. Ends are positions in the plan's points.
template <class T>
struct WeightedPairs {
  std::vector<Row> ends;       // ascending
  std::vector<Index> offsets;  // one more than the ends
  Buffer<Row> others;
  Buffer<T> weights;
};

template <class T, class Loss>
class WideWorker {
 public:
  WideWorker(const SweepPlan<T>& plan, const Loss& loss)
      : plan_(plan), state_(plan, loss), lists_(state_), slots_(plan.points.rows) {}

  // Returns false, and lists nothing, if more than `budget` pairs would be measured.
  bool list_block(Index begin, Index end, Index budget, WeightedPairs<T>& pairs) {
    pairs.ends.clear();
    state_.load(begin, end);
    if (!lists_.fill(budget)) return false;
    for (Index anchor = 0; anchor < end - begin; ++anchor)
      thin(lists_.evaluate(anchor), begin + anchor);
    group_by_end(pairs);
    return true;
  }

  // Adds a wave's gradient in the points at these positions.
  void add_gradient(Row begin, Row end, const std::vector<WeightedPairs<T>>& wave) {
    merge(begin, end, wave);
    // These points have many partners in common, and a slice of each stays in cache between them.
    constexpr Index step = 384 / sizeof(T);
    const Matrix<const T>& points = plan_.points;
    for (Index axis = 0; axis < points.cols;) {
      const Index width = points.cols - axis < step + simd::kMaxLanes ? points.cols - axis : step;
      for (Row at = begin; at < end; ++at) {
        const Index* offset = &merged_.offsets[at - begin];
        if (offset[0] == offset[1]) continue;
        plan_.panels.kernels().add_differences(points[at] + axis, points.data + axis, points.cols,
                                               width, &merged_.others[offset[0]],
                                               offset[1] - offset[0], &merged_.weights[offset[0]],
                                               plan_.gradient[plan_.rows[at]] + axis);
      }
      axis += width;
    }
  }

  double value() const { return state_.value; }

 private:
  // Rounds each small derivative to 0 or to the loss's resolution, and carries the remainder on to
  // the next of its sign. Most pairs then drop out, with none of the bias of just dropping them.
  void thin(typename HitLists<T, Loss>::List& list, Index seed) const {
    const T resolution = state_.resolution();
    if (resolution == 0) return compact(list);
    // In fixed point, where 2³² is the resolution, so that a carry is an overflow.
    const std::uint32_t dither = static_cast<std::uint32_t>(seed) * 0x9e3779b9U;
    std::uint32_t carries[2] = {dither, dither};
    const T to_fixed = 0x1p32 / resolution;
    for (Index at = 0; at < list.size; ++at) {
      const T value = list.values[at];
      const T size = std::abs(value);
      const auto amount = static_cast<std::int64_t>(std::min<T>(size * to_fixed, 0x1p32));
      std::uint32_t& carry = carries[value < 0];
      const std::int64_t total = carry + amount;
      carry = static_cast<std::uint32_t>(total);
      list.values[at] =
          std::copysign(std::max(size, resolution), value) * static_cast<T>(total >> 32);
    }
    compact(list);
  }

  static void compact(typename HitLists<T, Loss>::List& list) {
    Index kept = 0;
    for (Index at = 0; at < list.size; ++at) {
      list.items[kept] = list.items[at];
      list.values[kept] = list.values[at];
      kept += list.values[at] != 0;
    }
    list.size = kept;
  }

  // A counting sort.
  void group_by_end(WeightedPairs<T>& pairs) {
    std::fill(slots_.begin(), slots_.end(), 0);
    for (Index anchor = 0; anchor < state_.block.size(); ++anchor) {
      const auto& list = lists_[anchor];
      slots_[state_.position(anchor)] += list.size;
      for (Index at = 0; at < list.size; ++at) ++slots_[list.items[at]];
    }
    pairs.offsets.assign(1, 0);
    for (Row end = 0; end < plan_.points.rows; ++end) {
      if (slots_[end] == 0) continue;
      const Index start = pairs.offsets.back();
      pairs.ends.push_back(end);
      pairs.offsets.push_back(start + std::exchange(slots_[end], start));
    }
    pairs.others.reserve(pairs.offsets.back());
    pairs.weights.reserve(pairs.offsets.back());
    for (Index anchor = 0; anchor < state_.block.size(); ++anchor) {
      const auto& list = lists_[anchor];
      const Row own = state_.position(anchor);
      std::copy_n(list.items.data(), list.size, pairs.others.data() + slots_[own]);
      std::copy_n(list.values.data(), list.size, pairs.weights.data() + slots_[own]);
      slots_[own] += list.size;
      for (Index at = 0; at < list.size; ++at) {
        const Index slot = slots_[list.items[at]]++;
        pairs.others[slot] = own;
        pairs.weights[slot] = list.values[at];
      }
    }
  }

  // Joins the blocks' lists for some ends. Two rows that list each other become one pair.
  void merge(Row begin, Row end, const std::vector<WeightedPairs<T>>& wave) {
    struct Cursor {
      const WeightedPairs<T>* pairs;
      Index at;
      Index stop;
    };
    std::vector<Cursor> cursors;
    Index room = 1;
    for (const WeightedPairs<T>& pairs : wave) {
      const auto find = [&](Row row) {
        return std::lower_bound(pairs.ends.begin(), pairs.ends.end(), row) - pairs.ends.begin();
      };
      const Cursor cursor{&pairs, find(begin), find(end)};
      if (cursor.at == cursor.stop) continue;
      cursors.push_back(cursor);
      room += pairs.offsets[cursor.stop] - pairs.offsets[cursor.at];
    }
    merged_.others.reserve(room);
    merged_.weights.reserve(room);
    merged_.offsets.assign(1, 0);
    sums_.resize(plan_.points.rows);
    Index size = 0;
    for (Row row = begin; row < end; ++row) {
      for (auto& [pairs, at, stop] : cursors) {
        if (at == stop || pairs->ends[at] != row) continue;
        for (Index slot = pairs->offsets[at]; slot < pairs->offsets[at + 1]; ++slot) {
          const Row other = pairs->others[slot];
          merged_.others[size] = other;
          size += sums_[other] == 0;
          sums_[other] += pairs->weights[slot];
        }
        ++at;
      }
      for (Index slot = merged_.offsets.back(); slot < size; ++slot) {
        merged_.weights[slot] = std::exchange(sums_[merged_.others[slot]], 0);
      }
      merged_.offsets.push_back(size);
    }
  }

  const SweepPlan<T>& plan_;
  SweepState<T, Loss> state_;
  HitLists<T, Loss> lists_;
  std::vector<Index> slots_;  // by position
  std::vector<T> sums_;       // by position; 0 between rows
  WeightedPairs<T> merged_;   // with every row of a range, and no `ends`
};

// Adds to the plan's gradient, and returns the loss. `density` is the fraction of pairs expected in
// the lists. A block with more than `max_density` is left out, and its rows go into `skipped`.
template <class T, class Loss>
double wide_sweep(const SweepPlan<T>& plan, const Loss& loss, double density, double max_density,
                  std::vector<Row>& skipped) {
  // Longer waves make fewer passes over the gradient, and hold more pairs.
  constexpr double kPairsPerWave = 1 << 21;
  constexpr double kMaxBlocksPerWorker = 32;
  const Team& team = plan.team;
  const Index n_anchors = plan.anchors.size();
  const Index step = std::min(block_rows(n_anchors, team), kGradientBlockRows);
  const Index n_blocks = ceil_div(n_anchors, step);
  const auto block_pairs = static_cast<double>(step * plan.panels.items().size());
  const Index budget =
      static_cast<Index>(max_density * block_pairs) + step * plan.panels.chunk_size();
  const double blocks_each = kPairsPerWave / (team.size() * (1 + density * block_pairs));
  const Index wave_size =
      team.size() * static_cast<Index>(std::clamp(blocks_each, 1.0, kMaxBlocksPerWorker));

  std::vector<std::unique_ptr<WideWorker<T, Loss>>> workers(team.size());
  const auto worker = [&](int number) -> WideWorker<T, Loss>& {
    if (!workers[number]) workers[number] = std::make_unique<WideWorker<T, Loss>>(plan, loss);
    return *workers[number];
  };
  std::vector<WeightedPairs<T>> wave;
  std::vector<char> is_done(n_blocks);
  for (Index first = 0; first < n_blocks; first += wave_size) {
    wave.resize(std::min(wave_size, n_blocks - first));
    team.parallel_for_static(static_cast<Index>(wave.size()), [&](Index at, int number) {
      const Index begin = (first + at) * step;
      is_done[first + at] =
          worker(number).list_block(begin, std::min(n_anchors, begin + step), budget, wave[at]);
    });
    team.parallel_for_ranges(plan.points.rows, 128, [&](Index begin, Index end, int number) {
      worker(number).add_gradient(static_cast<Row>(begin), static_cast<Row>(end), wave);
    });
  }

  for (Index at = 0; at < n_anchors; ++at) {
    if (!is_done[at / step]) skipped.push_back(plan.anchors.rows[at]);
  }
  double value = 0;
  for (const auto& each : workers) value += each ? each->value() : 0;
  return value;
}

}  // namespace nearwise
