// Average linkage in memory linear in the points.
#pragma once

#include <array>
#include <vector>

#include "nearwise/support/team.hpp"

namespace nearwise {

// The dissimilarity of points a and b is Σ signs[k] (a[k] - b[k])² + offsets[a] + offsets[b].
// Returns the merges up to `max_height` as SciPy does: two cluster numbers, a height and a size.
// Of pairs whose computed heights tie, the one whose clusters' last points come first merges first.
std::vector<std::array<double, 4>> average_linkage(Matrix<const double> points, const double* signs,
                                                   const double* offsets, double max_height,
                                                   const Team& team);

}  // namespace nearwise
