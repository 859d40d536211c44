// What the two routes of a gradient sweep share. A Loss provides, for anchors given by row:
//
//   Reach start(anchor)                                   Reach::limit is how far items can matter
//   bool narrow(reach, anchor, distances, labels, count)  whether these distances shorten it
//   Term weigh(anchor, distances, labels, count)          turns each distance into its derivative
#pragma once

#include "nearwise/sweep/block.hpp"

namespace nearwise {

struct Term {
  double value;
  Index in_reach;  // roughly how many items have a derivative
};

// Fewer than in a search, since each anchor may hold a list.
constexpr Index kGradientBlockRows = Index{16} * simd::kStripRows;

template <class T>
struct SweepPlan {
  Team team;
  const Panels<T>& panels;
  const Placed<T>& anchors;
  std::vector<Label<T>> labels;  // by item position, to the end of the last panel
  std::vector<Row> positions;    // by row; -1 if it is not an item
  Matrix<T> gradient;            // by row, in the frame's axes
};

// One worker's current anchors, with their reaches, and the loss that it has summed.
template <class T, class Loss>
class SweepState {
 public:
  SweepState(const SweepPlan<T>& sweep_plan, const Loss& loss)
      : plan(sweep_plan), block(plan.panels, plan.team), loss_(loss) {}

  void load(Index begin, Index end) {
    begin_ = begin;
    in_reach = 0;
    block.load(plan.anchors, begin, end);
    for (Index anchor = 0; anchor < block.size(); ++anchor) {
      reach_[anchor] = loss_.start(row_of(anchor));
      block.set_reach(anchor, reach_[anchor].limit);
    }
  }

  const T* point(Index anchor) const { return plan.anchors[begin_ + anchor]; }
  T* gradient(Index anchor) const { return plan.gradient[row_of(anchor)]; }
  Row position_as_item(Index anchor) const { return plan.positions[row_of(anchor)]; }

  void narrow(Index anchor, const T* distances, const Label<T>* labels, Index count) {
    if (loss_.narrow(reach_[anchor], row_of(anchor), distances, labels, count)) {
      block.set_reach(anchor, reach_[anchor].limit);
    }
  }

  void weigh(Index anchor, T* distances, const Label<T>* labels, Index count) {
    const Term term = loss_.weigh(row_of(anchor), distances, labels, count);
    value += term.value;
    in_reach += term.in_reach;
  }

  const SweepPlan<T>& plan;
  Block<T> block;
  double value = 0;
  Index in_reach = 0;  // in this block

 private:
  Row row_of(Index anchor) const { return plan.anchors.rows[begin_ + anchor]; }

  const Loss& loss_;
  Index begin_ = 0;
  typename Loss::Reach reach_[kGradientBlockRows];
};

}  // namespace nearwise
