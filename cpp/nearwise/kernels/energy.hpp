// The energy rule: how much LMNN's loss would rise if a query joined each class.
#pragma once

#include "nearwise/sweep/panels.hpp"

namespace nearwise {

// Keeps its own copies of the points and margins, in sweep order, which is class by class. Asking
// for energies changes nothing, so threads may share one.
template <class T>
class EnergyRule {
 public:
  // `margins` has each point's 1 + squared distance to each target, or -inf. A query takes as many
  // targets as it has columns; a class with fewer points has its terms scaled up to that number.
  EnergyRule(Matrix<const T> points, const Row* labels, Matrix<const T> margins, const Team& team);

  Index dim() const { return panels_.frame().dim(); }
  Index n_classes() const { return static_cast<Index>(starts_.size()) - 1; }
  // `result` has a row for each query and a column for each label.
  void energies(Matrix<const T> queries, double push_weight, Matrix<double> result,
                const Team& team) const;

 private:
  class Worker;

  Panels<T> panels_;
  Index n_targets_;
  std::vector<Index> starts_;  // of each class, and the end
  std::vector<T> margins_;     // [position][target]
  std::vector<T> radii_sq_;    // each point's largest margin
};

}  // namespace nearwise
