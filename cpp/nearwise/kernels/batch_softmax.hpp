// NCA's log loss or MLKR's within one batch of rows, on plain distances and on one thread.
#pragma once

#include "nearwise/support/arrays.hpp"

namespace nearwise {

// Added to each squared distance, so that its root has a gradient where rows meet. It also hides
// the rounding of distances that come from dot products.
constexpr double kSmoothing = 1e-2;

// The first `n_anchors` rows pick among the rows from `first_candidate` on, but never in their own
// group. Either `labels` or `targets` is null.
template <class T>
struct Batch {
  Matrix<const T> points;
  const Row* groups;
  const Row* labels;
  const T* targets;
  Index n_anchors;
  Index first_candidate;
};

// Returns the sum over the anchors of -log(p + log_epsilon), or of the vote's squared error. Writes
// the gradient in the points, unless `gradient` is empty.
template <class T>
double batch_softmax(const Batch<T>& batch, double log_epsilon, Matrix<T> gradient);

}  // namespace nearwise
