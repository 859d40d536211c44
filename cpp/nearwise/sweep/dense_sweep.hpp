// A loss over every pair of an anchor and a candidate, by three matrix products for each block of
// anchors: the scores, weights × candidates, and weightsᵀ × anchors.
#pragma once

#include <functional>

#include "nearwise/support/team.hpp"

namespace nearwise {

// How a pair is scored. Lower is nearer, so the dot product is negated.
enum class Score : std::uint8_t { kSquaredDistance, kNegatedDot };

// The anchors or the candidates. The two may be rows of one matrix, and share its gradient.
template <class T>
struct Side {
  Matrix<const T> points;
  Selection rows;  // no row twice
  Matrix<T> gradient;
};

// Is given an anchor's row number and its scores, in the candidates' order and padded with inf to a
// multiple of kMaxLanes. Returns the anchor's loss, and replaces each score with the derivative in
// it, which must be 0 for the padding. Several threads call it at once.
template <class T>
using PairWeights = std::function<double(Row anchor, T* scores, Index count)>;

// Returns the loss, and adds to both gradients.
template <class T>
double dense_sweep(const Side<T>& anchors, const Side<T>& candidates, Score score,
                   const PairWeights<T>& weigh, const Team& team);

}  // namespace nearwise
