// The pruned sweep for wide rows. Its blocks go in waves: each lists its pairs and sums its
// anchors' gradient, and then the workers share out the items, so none needs a copy of their
// gradient.
#pragma once

#include <utility>

#include "nearwise/sweep/hit_lists.hpp"

namespace nearwise {

// A block's pairs that have a derivative, grouped by item: a CSR matrix without its empty rows.
template <class T>
struct PairsByItem {
  std::vector<Row> items;      // ascending positions
  std::vector<Index> offsets;  // one more than the items
  Buffer<Row> anchors;         // positions
  Buffer<T> weights;
};

template <class T, class Loss>
class WideWorker {
 public:
  WideWorker(const SweepPlan<T>& plan, const Loss& loss)
      : state_(plan, loss), items_(plan.panels.items()), lists_(state_), next_(items_.size()) {}

  // Returns false, and adds nothing, if more than `budget` pairs would be listed.
  bool add_block(Index begin, Index end, Index budget, PairsByItem<T>& pairs) {
    pairs.items.clear();
    state_.load(begin, end);
    if (!lists_.fill(budget)) return false;
    for (Index anchor = 0; anchor < end - begin; ++anchor) drop_zeros(lists_.evaluate(anchor));
    add_anchor_gradients();
    group_by_item(begin, pairs);
    return true;
  }

  double value() const { return state_.value; }

 private:
  static void drop_zeros(typename HitLists<T, Loss>::List& list) {
    Index kept = 0;
    for (Index at = 0; at < list.size; ++at) {
      list.items[kept] = list.items[at];
      list.values[kept] = list.values[at];
      kept += list.values[at] != 0;
    }
    list.size = kept;
  }

  // The anchors have many items in common, and 512 bytes of each stay in cache between them.
  void add_anchor_gradients() {
    constexpr Index step = 512 / sizeof(T);
    for (Index axis = 0; axis < items_.dim; axis += step) {
      for (Index anchor = 0; anchor < state_.block.size(); ++anchor) {
        const auto& list = lists_[anchor];
        state_.plan.panels.kernels().add_differences(
            state_.point(anchor) + axis, items_[0] + axis, items_.dim,
            std::min(step, items_.dim - axis), list.items.data(), list.size, list.values.data(),
            state_.gradient(anchor) + axis);
      }
    }
  }

  // A counting sort.
  void group_by_item(Index first_anchor, PairsByItem<T>& pairs) {
    const auto for_pairs = [&](auto visit) {
      for (Index anchor = 0; anchor < state_.block.size(); ++anchor) {
        const auto& list = lists_[anchor];
        for (Index at = 0; at < list.size; ++at) visit(anchor, list.items[at], list.values[at]);
      }
    };
    std::fill(next_.begin(), next_.end(), 0);
    for_pairs([&](Index, Row item, T) { ++next_[item]; });
    pairs.offsets.assign(1, 0);
    for (Row item = 0; item < items_.size(); ++item) {
      if (next_[item] == 0) continue;
      const Index start = pairs.offsets.back();
      pairs.items.push_back(item);
      pairs.offsets.push_back(start + std::exchange(next_[item], start));
    }
    pairs.anchors.reserve(pairs.offsets.back());
    pairs.weights.reserve(pairs.offsets.back());
    for_pairs([&](Index anchor, Row item, T weight) {
      pairs.anchors[next_[item]] = static_cast<Row>(first_anchor + anchor);
      pairs.weights[next_[item]++] = weight;
    });
  }

  SweepState<T, Loss> state_;
  const OrderedPoints<T>& items_;
  HitLists<T, Loss> lists_;
  std::vector<Index> next_;
};

template <class T>
void add_item_gradients(const SweepPlan<T>& plan, const PairsByItem<T>* blocks, Index n_blocks) {
  const OrderedPoints<T>& items = plan.panels.items();
  // A task's items and their gradients stay in a 512 KiB cache from one block to the next.
  const Index step = std::max<Index>(16, (Index{192} << 10) / (items.dim * Index{sizeof(T)}));
  plan.team.parallel_for_ranges(items.size(), step, [&](Index begin, Index end, int) {
    std::for_each_n(blocks, n_blocks, [&](const PairsByItem<T>& pairs) {
      auto item = std::lower_bound(pairs.items.begin(), pairs.items.end(), begin);
      for (; item != pairs.items.end() && *item < end; ++item) {
        const Index* offset = &pairs.offsets[item - pairs.items.begin()];
        plan.panels.kernels().add_differences(
            items[*item], plan.anchors[0], items.dim, items.dim, &pairs.anchors[offset[0]],
            offset[1] - offset[0], &pairs.weights[offset[0]], plan.gradient[items.rows[*item]]);
      }
    });
  });
}

// Adds to the plan's gradient, and returns the loss. `density` is the fraction of pairs expected in
// the lists. A block with more than `max_density` is left out, and its rows go into `skipped`.
template <class T, class Loss>
double wide_sweep(const SweepPlan<T>& plan, const Loss& loss, double density, double max_density,
                  std::vector<Row>& skipped) {
  // Longer waves make fewer passes over the items' gradient, and hold more pairs.
  constexpr double kPairsPerWave = 1 << 20;
  constexpr double kMaxBlocksPerWorker = 16;
  const Team& team = plan.team;
  const Index n_anchors = plan.anchors.size();
  const Index step = std::min(block_rows(n_anchors, team), kGradientBlockRows);
  const auto block_pairs = static_cast<double>(step * plan.panels.items().size());
  const Index budget =
      static_cast<Index>(max_density * block_pairs) + step * plan.panels.chunk_size();
  const Index wave_size =
      team.size() *
      static_cast<Index>(std::clamp(kPairsPerWave / (team.size() * (1 + density * block_pairs)),
                                    1.0, kMaxBlocksPerWorker));

  std::vector<std::unique_ptr<WideWorker<T, Loss>>> workers(team.size());
  std::vector<PairsByItem<T>> wave(wave_size);
  std::vector<char> is_done(ceil_div(n_anchors, step));
  for (Index first = 0; first * step < n_anchors; first += wave_size) {
    const Index n_blocks = std::min(wave_size, ceil_div(n_anchors, step) - first);
    team.parallel_for_static(n_blocks, [&](Index at, int worker) {
      if (!workers[worker]) workers[worker] = std::make_unique<WideWorker<T, Loss>>(plan, loss);
      const Index begin = (first + at) * step;
      is_done[first + at] =
          workers[worker]->add_block(begin, std::min(n_anchors, begin + step), budget, wave[at]);
    });
    add_item_gradients(plan, wave.data(), n_blocks);
  }

  for (Index at = 0; at < n_anchors; ++at) {
    if (!is_done[at / step]) skipped.push_back(plan.anchors.rows[at]);
  }
  double value = 0;
  for (const auto& worker : workers) value += worker ? worker->value() : 0;
  return value;
}

}  // namespace nearwise
