// Orders wide points as the leaves of a tree that halves each node across its principal direction
// (Boley's PDDP). It keeps more neighbours together than a k-d tree does, but gives no boxes.
#pragma once

#include <vector>

#include "nearwise/support/team.hpp"

namespace nearwise {

constexpr Index kTreeAxes = 32;
// A split is a direction and the least projection in its second half.
constexpr Index kSplitSize = kTreeAxes + 1;

// Sorts `order`, a list of all the points' rows, down to runs of `finest` points. Returns the
// splits between leaves of `leaf_size`, each at the number of the leaf that follows it.
std::vector<float> arrange_by_directions(Matrix<const float> points, std::vector<Row>& order,
                                         Index leaf_size, Index finest, const Team& team);

// The number of the leaf that a new point falls in.
Index find_leaf(const std::vector<float>& splits, const float* point);

}  // namespace nearwise
