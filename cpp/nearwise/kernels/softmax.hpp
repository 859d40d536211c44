// NCA's objective.
#pragma once

#include "nearwise/sweep/dense_sweep.hpp"
#include "nearwise/sweep/pairing.hpp"

namespace nearwise {

// With p the probability that an anchor picks a neighbour of its class, returns Σ p, or
// Σ log(p + log_floor) if the floor is positive. Writes the gradient in the points.
// Drops the neighbours whose squared distance is more than `cutoff` past that of the nearest, or
// with a floor, of the nearest of the anchor's class. docs/sweep.md bounds the error.
template <class T>
double softmax_sweep(const Pairing<T>& pairing, double log_floor, double cutoff, Matrix<T> gradient,
                     const Team& team);

// The same for anchors that pick among other rows, with chances in proportion to exp(-score). Each
// side has a label for every row of its points. `selves` gives each anchor the position of a
// candidate that it may not pick, or -1. Adds to both gradients.
template <class T>
double candidate_softmax(const Side<T>& anchors, const Row* anchor_labels,
                         const Side<T>& candidates, const Row* candidate_labels, const Row* selves,
                         Score score, double log_floor, double cutoff, const Team& team);

}  // namespace nearwise
