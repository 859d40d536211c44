// NCA's objective.
#pragma once

#include "nearwise/sweep/pairing.hpp"

namespace nearwise {

// Neighbours farther than the nearest by more than this are left out of a softmax: each would
// have added less than the precision's epsilon to a sum of at least 1.
template <class T>
constexpr T kSoftmaxCut = sizeof(T) == 4 ? 16 : 37;

// With p the probability that an anchor picks a neighbour of its class, returns Σ p, or
// Σ log(p + log_floor) if the floor is positive. Writes the gradient in the points.
template <class T>
double softmax_sweep(const Pairing<T>& pairing, double log_floor, Matrix<T> gradient,
                     const Team& team);

}  // namespace nearwise
