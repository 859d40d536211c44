// MLKR's loss (Weinberger and Tesauro, 2007).
#pragma once

#include "nearwise/support/team.hpp"

namespace nearwise {

// Returns the squared errors of the anchors' targets, each predicted by a softmax vote of the other
// rows, and writes the gradient in the points. `cutoff` is as in `softmax_sweep`.
template <class T>
double regression_sweep(Matrix<const T> points, const T* targets, Selection anchors, double cutoff,
                        Matrix<T> gradient, const Team& team);

}  // namespace nearwise
