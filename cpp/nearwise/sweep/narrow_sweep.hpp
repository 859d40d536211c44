// The pruned sweep for narrow rows: each block goes by lists or by tiles.
#pragma once

#include "nearwise/sweep/list_route.hpp"
#include "nearwise/sweep/tile_route.hpp"

namespace nearwise {

// Each worker has its own copy of the items' gradient. Fewer workers run, down to two, to keep the
// copies under this.
constexpr Index kGradientCopiesBytes = Index{1} << 30;

// Sends each block down the route that would have been cheaper for the previous block.
template <class T, class Loss>
class NarrowWorker {
 public:
  NarrowWorker(const SweepPlan<T>& plan, const Loss& loss)
      : state_(plan, loss), panels_(plan.panels), prefers_tiles_(panels_.n_chunks() == 1) {}

  void add_block(Index begin, Index end) {
    const Index n_items = panels_.items().size();
    std::optional<Index> compared;
    if (!prefers_tiles_) {
      const auto per_anchor = static_cast<Index>(break_even() * static_cast<double>(n_items));
      state_.load(begin, end);
      if (!lists_) lists_.emplace(state_);
      compared = lists_->add_block((end - begin) * (panels_.chunk_size() + per_anchor));
    }
    if (!compared) {
      state_.load(begin, end);
      if (!tiles_) tiles_.emplace(state_);
      const Index kept = tiles_->add_block();
      // Where boxes cover only some axes, assume that every tile's distances were computed. That
      // costs a third of a kept tile.
      const bool has_boxes = panels_.frame().dim() <= simd::kBoxAxes;
      compared = has_boxes ? kept : (2 * kept + (end - begin) * n_items) / 3;
    }
    prefers_tiles_ = panels_.n_chunks() == 1 || static_cast<double>(state_.in_radius) >
                                                    break_even() * static_cast<double>(*compared);
  }

  double value() const { return state_.value; }

  void add_item_gradient(Index position, T* total) const {
    if (lists_) lists_->add_item_gradient(position, total);
    if (tiles_) tiles_->add_item_gradient(position, total);
  }

 private:
  // The fraction of pairs inside the radius at which the routes cost the same. A tile takes 2.5
  // more vector operations per axis than the filter, and about 20 for the weights, at two per
  // cycle. A listed pair takes about 40 + dim cycles.
  double break_even() const {
    const auto dim = static_cast<double>(panels_.frame().dim());
    return (2.5 * dim + 20) / (2 * static_cast<double>(panels_.kernels().lanes) * (40 + dim));
  }

  SweepState<T, Loss> state_;
  const Panels<T>& panels_;
  bool prefers_tiles_;
  std::optional<ListRoute<T, Loss>> lists_;
  std::optional<TileRoute<T, Loss>> tiles_;
};

// Adds to the plan's gradient, and returns the loss.
template <class T, class Loss>
double narrow_sweep(const SweepPlan<T>& plan, const Loss& loss) {
  const Team& team = plan.team;
  const OrderedPoints<T>& items = plan.panels.items();
  const Index dim = items.dim;
  const Index n_items = items.size();
  const Index n_anchors = plan.anchors.size();

  // Both routes' gradients, the longest lists, and the bands of tiles.
  const Index bytes_per_worker = n_items * (2 * dim + 96) * Index{sizeof(T)};
  const Team sweep_team = team.at_most(std::max<Index>(2, kGradientCopiesBytes / bytes_per_worker));
  std::vector<std::unique_ptr<NarrowWorker<T, Loss>>> workers(sweep_team.size());
  const Index step = std::min(block_rows(n_anchors, sweep_team), kGradientBlockRows);
  sweep_team.parallel_for_static(ceil_div(n_anchors, step), [&](Index block, int worker) {
    auto& slot = workers[worker];
    if (!slot) slot = std::make_unique<NarrowWorker<T, Loss>>(plan, loss);
    slot->add_block(block * step, std::min(n_anchors, (block + 1) * step));
  });

  workers.erase(std::remove(workers.begin(), workers.end(), nullptr), workers.end());
  team.parallel_for_ranges(n_items, 1024, [&](Index begin, Index end, int) {
    for (Index position = begin; position < end; ++position) {
      T* total = plan.gradient[items.rows[position]];
      for (const auto& worker : workers) worker->add_item_gradient(position, total);
    }
  });

  double value = 0;
  for (const auto& worker : workers) value += worker->value();
  return value;
}

}  // namespace nearwise
