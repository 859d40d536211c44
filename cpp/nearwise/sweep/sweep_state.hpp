// The state that both routes of a gradient sweep use. A Loss provides, for anchors given by row:
//
//   RadiusState start(anchor)
//     Its member radius_sq is the squared distance past which items do not affect the loss.
//   bool shrink_radius(state, anchor, distances, labels, count)
//     Updates the state from some of the distances, and returns whether the radius shrank.
//   LossTerm evaluate(anchor, distances, labels, count)
//     Returns the anchor's loss, and replaces each distance with the derivative in it.
//   T resolution()
//     Smaller derivatives may be rounded, to 0 or to this.
#pragma once

#include "nearwise/sweep/block.hpp"

namespace nearwise {

struct LossTerm {
  double value;
  Index in_radius;  // roughly how many items have a derivative
};

// Smaller than a search's block, since each anchor may hold a list.
constexpr Index kGradientBlockRows = Index{16} * simd::kStripRows;

template <class T>
struct SweepPlan {
  Team team;
  const Panels<T>& panels;
  const OrderedPoints<T>& anchors;
  // The items by position. A wide sweep puts any other anchors after them.
  std::vector<Row> rows;
  Matrix<const T> points;  // those rows as they are measured: in the frame, unless they are wide
  std::vector<Row> positions;    // by row; -1 if it is not among those
  std::vector<Label<T>> labels;  // by item position, to the end of the last panel
  Matrix<T> gradient;            // by row, in the axes of `points`
};

// One worker's current anchors, their radii, and the loss that it has summed.
template <class T, class Loss>
class SweepState {
 public:
  SweepState(const SweepPlan<T>& sweep_plan, const Loss& loss)
      : plan(sweep_plan), block(plan.panels, plan.team), loss_(loss) {}

  void load(Index begin, Index end) {
    begin_ = begin;
    in_radius = 0;
    block.load(plan.anchors, begin, end);
    for (Index anchor = 0; anchor < block.size(); ++anchor) {
      radius_states_[anchor] = loss_.start(row_of(anchor));
      block.set_radius_sq(anchor, radius_states_[anchor].radius_sq);
    }
  }

  const T* point(Index anchor) const {
    return position(anchor) >= 0 ? plan.points[position(anchor)] : plan.anchors[begin_ + anchor];
  }
  T* gradient(Index anchor) const { return plan.gradient[row_of(anchor)]; }
  Row position(Index anchor) const { return plan.positions[row_of(anchor)]; }

  void shrink_radius(Index anchor, const T* distances, const Label<T>* labels, Index count) {
    if (loss_.shrink_radius(radius_states_[anchor], row_of(anchor), distances, labels, count)) {
      block.set_radius_sq(anchor, radius_states_[anchor].radius_sq);
    }
  }

  void evaluate(Index anchor, T* distances, const Label<T>* labels, Index count) {
    const LossTerm term = loss_.evaluate(row_of(anchor), distances, labels, count);
    value += term.value;
    in_radius += term.in_radius;
  }

  T resolution() const { return loss_.resolution(); }

  const SweepPlan<T>& plan;
  Block<T> block;
  double value = 0;
  Index in_radius = 0;  // in this block

 private:
  Row row_of(Index anchor) const { return plan.anchors.rows[begin_ + anchor]; }

  const Loss& loss_;
  Index begin_ = 0;
  typename Loss::RadiusState radius_states_[kGradientBlockRows];
};

}  // namespace nearwise
