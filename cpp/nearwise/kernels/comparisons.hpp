// SCML's hinge, on listed comparisons of one squared distance with another.
#pragma once

#include <algorithm>

#include "nearwise/support/types.hpp"

namespace nearwise {

// Comparison t wants distances[near[t]] to be under distances[far[t]] by a margin of 1.
struct Comparisons {
  const Row* near;
  const Row* far;
  const double* weights;
  Index count;
};

struct HingeSums {
  double smoothed = 0;
  double exact = 0;
};

// Σ weight × [1 + near - far]₊, and the same with the corner replaced by a parabola that spans
// ±smoothing and lies above it. Adds the latter's derivatives in the distances to `slopes`.
inline HingeSums comparison_hinge(const double* distances, const Comparisons& comparisons,
                                  double smoothing, double* slopes) {
  HingeSums sums;
  const double steepness = 0.5 / smoothing;
  for (Index at = 0; at < comparisons.count; ++at) {
    const Row near = comparisons.near[at];
    const Row far = comparisons.far[at];
    const double excess = 1 + distances[near] - distances[far];
    if (excess <= -smoothing) continue;
    const double weight = comparisons.weights[at];
    const double slope = std::min(1.0, (excess + smoothing) * steepness);
    sums.smoothed += weight * std::max(excess, smoothing * slope * slope);
    sums.exact += weight * std::max(excess, 0.0);
    slopes[near] += weight * slope;
    slopes[far] -= weight * slope;
  }
  return sums;
}

}  // namespace nearwise
