// NCA's objective and MLKR's loss, where each anchor picks among its listed neighbours alone.
#pragma once

#include "nearwise/kernels/neighbor_sample.hpp"

namespace nearwise {

template <class T>
struct ListedPairs {
  Matrix<const T> points;
  Selection anchors;  // in any order
  NeighborLists<const T> lists;
  // Smaller derivatives are rounded to 0 or to this, with no bias on average.
  T resolution;
};

// As `softmax_sweep`.
template <class T>
double softmax_lists(const ListedPairs<T>& pairs, const Row* labels, double log_epsilon,
                     double cutoff, Matrix<T> gradient, const Team& team);

// As `regression_sweep`, less an estimate of the variance that sampling adds to each vote. A fit
// would otherwise widen the votes to lower that.
template <class T>
double regression_lists(const ListedPairs<T>& pairs, const T* targets, double cutoff,
                        Matrix<T> gradient, const Team& team);

}  // namespace nearwise
