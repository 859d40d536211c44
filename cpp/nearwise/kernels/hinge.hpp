// LMNN's push term: weight × Σ [margin - distance]₊ over each anchor's margins, one for each of
// its targets, and the items of other classes.
#pragma once

#include "nearwise/kernels/pair_graph.hpp"
#include "nearwise/sweep/pairing.hpp"

namespace nearwise {

template <class T>
struct Hinge {
  Matrix<const T> margins;  // a row for every point; -inf where it has fewer targets
  T weight;
  Matrix<T> slopes;  // receives the derivative in each margin of each anchor
};

// Over all pairs, in memory linear in the points. Writes the gradient in the points.
template <class T>
double hinge_sweep(const Pairing<T>& pairing, const Hinge<T>& hinge, Matrix<T> gradient,
                   const Team& team);

// Over listed pairs of different classes, counting only each anchor's `max_impostors` nearest.
// Adds the gradient in the points.
template <class T>
double hinge_pairs(const PairGraph& pairs, Matrix<const T> points, const Hinge<T>& hinge,
                   Index max_impostors, Matrix<T> gradient, const Team& team);

}  // namespace nearwise
