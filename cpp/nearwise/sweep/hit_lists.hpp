// For a block of anchors, the items inside each one's radius and the loss's derivatives in them.
#pragma once

#include <optional>

#include "nearwise/sweep/sweep_state.hpp"

namespace nearwise {

template <class T, class Loss>
class HitLists {
 public:
  struct List {
    Buffer<Row> items;
    Buffer<T> values;  // distances, then their derivatives
    Buffer<Label<T>> labels;
    Index size = 0;
  };

  explicit HitLists(SweepState<T, Loss>& state)
      : state_(state), items_(state.plan.points), kernels_(state.plan.panels.kernels()) {}

  // Returns how many pairs passed the box test, or nullopt if more than `budget` would be listed.
  std::optional<Index> fill(Index budget) {
    for (List& list : lists_) list.size = 0;
    const Index compared = state_.block.sweep([&](Index anchor, const Row* items, Index count) {
      append(anchor, items, count);
      return (budget -= count) >= 0;
    });
    return budget < 0 ? std::nullopt : std::optional(compared);
  }

  // Adds an anchor's loss to the state, and returns its list with the derivatives.
  List& evaluate(Index anchor) {
    List& list = lists_[anchor];
    const Index padded = round_up(list.size, kernels_.lanes);
    std::fill(list.values.data() + list.size, list.values.data() + padded, kInfinity<T>);
    std::fill(list.labels.data() + list.size, list.labels.data() + padded, -1);
    state_.evaluate(anchor, list.values.data(), list.labels.data(), padded);
    return list;
  }

  const List& operator[](Index anchor) const { return lists_[anchor]; }

 private:
  void append(Index anchor, const Row* items, Index count) {
    List& list = lists_[anchor];
    const Index start = list.size;
    const Index room = start + count + simd::kMaxLanes;
    if (room > list.items.size()) {
      list.items.reserve(room, start);
      list.values.reserve(room, start);
      list.labels.reserve(room, start);
    }
    const Row self = state_.position(anchor);
    Row* kept = &list.items[start];
    Label<T>* labels = &list.labels[start];
    Index added = 0;
    for (Index at = 0; at < count; ++at) {
      kept[added] = items[at];
      labels[added] = state_.plan.labels[items[at]];
      added += items[at] != self;
    }
    list.size += added;
    T* distances = &list.values[start];
    kernels_.row_distances(state_.point(anchor), items_.data, items_.cols, kept, added, distances);
    state_.shrink_radius(anchor, distances, labels, added);
  }

  SweepState<T, Loss>& state_;
  Matrix<const T> items_;
  const simd::Kernels<T>& kernels_;
  List lists_[kGradientBlockRows];
};

}  // namespace nearwise
