// Average linkage in memory linear in the points.
#pragma once

#include "nearwise/support/team.hpp"

namespace nearwise {

// The dissimilarity of points a and b is Σ signs[k] (a[k] - b[k])² + offsets[a] + offsets[b].
// Its mean between two clusters has the same form, so each cluster is kept as one such point.
// Fills `tree` as SciPy does: two cluster numbers, a height and a size for each merge.
void average_linkage(Matrix<const double> points, const double* signs, const double* offsets,
                     Matrix<double> tree, const Team& team);

}  // namespace nearwise
