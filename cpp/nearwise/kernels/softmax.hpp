// NCA's objective.
#pragma once

#include "nearwise/sweep/pairing.hpp"

namespace nearwise {

// With p the probability that an anchor picks a neighbour of its class, returns Σ p, or
// Σ log(p + log_floor) if the floor is positive. Writes the gradient in the points.
// Neighbours farther than the nearest by more than `cutoff` are left out: each would have added
// less than exp(-cut) to a sum of at least 1.
template <class T>
double softmax_sweep(const Pairing<T>& pairing, double log_floor, double cutoff, Matrix<T> gradient,
                     const Team& team);

}  // namespace nearwise
