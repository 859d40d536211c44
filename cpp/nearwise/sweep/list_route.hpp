// The sparse route to a block's loss and gradient, for narrow rows: pair by pair.
#pragma once

#include "nearwise/sweep/hit_lists.hpp"

namespace nearwise {

template <class T, class Loss>
class ListRoute {
 public:
  explicit ListRoute(SweepState<T, Loss>& state)
      : state_(state),
        items_(state.plan.panels.items()),
        lists_(state),
        gradient_(items_.size() * items_.dim, 0) {}

  // Returns how many pairs passed the box test. If more than `budget` pairs would be listed, it
  // adds nothing and returns nullopt.
  std::optional<Index> add_block(Index budget) {
    const std::optional<Index> compared = lists_.fill(budget);
    for (Index anchor = 0; compared && anchor < state_.block.size(); ++anchor) {
      const auto& list = lists_.evaluate(anchor);
      state_.plan.panels.kernels().row_gradient(state_.point(anchor), items_[0], items_.dim,
                                                list.items.data(), list.size, list.values.data(),
                                                state_.gradient(anchor), gradient_.data());
    }
    return compared;
  }

  void add_item_gradient(Index position, T* total) const {
    const T* partial = &gradient_[position * items_.dim];
    for (Index axis = 0; axis < items_.dim; ++axis) total[axis] += partial[axis];
  }

 private:
  SweepState<T, Loss>& state_;
  const OrderedPoints<T>& items_;
  HitLists<T, Loss> lists_;
  Buffer<T> gradient_;  // [position][axis]
};

}  // namespace nearwise
