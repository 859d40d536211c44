// The sparse route to a block's loss and gradient: a list of the items inside each anchor's radius.
#pragma once

#include <optional>

#include "nearwise/sweep/sweep_state.hpp"

namespace nearwise {

template <class T, class Loss>
class ListRoute {
 public:
  explicit ListRoute(SweepState<T, Loss>& state)
      : state_(state),
        items_(state.plan.panels.items()),
        kernels_(state.plan.panels.kernels()),
        gradient_(items_.size() * items_.dim, 0) {}

  // Returns how many pairs passed the box test. If more than `budget` pairs would be listed, it
  // adds nothing and returns nullopt.
  std::optional<Index> add_block(Index budget) {
    for (List& list : lists_) list.size = 0;
    const Index compared = state_.block.sweep([&](Index anchor, const Row* items, Index count) {
      append(anchor, items, count);
      return (budget -= count) >= 0;
    });
    if (budget < 0) return std::nullopt;

    for (Index anchor = 0; anchor < state_.block.size(); ++anchor) {
      List& list = lists_[anchor];
      const Index padded = round_up(list.size, kernels_.lanes);
      std::fill(list.distances.data() + list.size, list.distances.data() + padded, kInfinity<T>);
      std::fill(list.labels.data() + list.size, list.labels.data() + padded, -1);
      state_.evaluate(anchor, list.distances.data(), list.labels.data(), padded);
      kernels_.row_gradient(state_.point(anchor), items_[0], items_.dim, list.items.data(),
                            list.size, list.distances.data(), state_.gradient(anchor),
                            gradient_.data());
    }
    return compared;
  }

  void add_item_gradient(Index position, T* total) const {
    const T* partial = &gradient_[position * items_.dim];
    for (Index axis = 0; axis < items_.dim; ++axis) total[axis] += partial[axis];
  }

 private:
  struct List {
    Buffer<Row> items;
    Buffer<T> distances;
    Buffer<Label<T>> labels;
    Index size = 0;
  };

  void append(Index anchor, const Row* items, Index count) {
    List& list = lists_[anchor];
    const Index start = list.size;
    const Index room = start + count + simd::kMaxLanes;
    if (room > list.items.size()) {
      list.items.reserve(room, start);
      list.distances.reserve(room, start);
      list.labels.reserve(room, start);
    }
    const Row self = state_.position_as_item(anchor);
    Row* kept = &list.items[start];
    Label<T>* labels = &list.labels[start];
    Index added = 0;
    for (Index at = 0; at < count; ++at) {
      kept[added] = items[at];
      labels[added] = state_.plan.labels[items[at]];
      added += items[at] != self;
    }
    list.size += added;
    T* distances = &list.distances[start];
    kernels_.row_distances(state_.point(anchor), items_[0], items_.dim, kept, added, distances);
    state_.shrink_radius(anchor, distances, labels, added);
  }

  SweepState<T, Loss>& state_;
  const OrderedPoints<T>& items_;
  const simd::Kernels<T>& kernels_;
  List lists_[kGradientBlockRows];
  Buffer<T> gradient_;  // [position][axis]
};

}  // namespace nearwise
