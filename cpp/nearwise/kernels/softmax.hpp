// NCA's objective.
#pragma once

#include "nearwise/support/team.hpp"
#include "nearwise/sweep/pairing.hpp"

namespace nearwise {

// With p the probability that an anchor picks a neighbour of its class, returns Σ p, or
// Σ log(p + log_epsilon) if the floor is positive. Writes the gradient in the points.
// Drops the neighbours whose squared distance is more than `cutoff` past that of the nearest, or
// with an epsilon, of the nearest of the anchor's class.
// docs/development/sweep.md bounds the error.
template <class T>
double softmax_sweep(const Pairing<T>& pairing, double log_epsilon, double cutoff,
                     Matrix<T> gradient, const Team& team);

}  // namespace nearwise
