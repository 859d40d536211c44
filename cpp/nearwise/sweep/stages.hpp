// Where a sweep checks its partial distances, and after how many principal axes it stops.
#pragma once

#include <vector>

#include "nearwise/simd/table.hpp"
#include "nearwise/support/team.hpp"

namespace nearwise {

// The fraction of the variance in the axes before `end`.
double variance_before(Index end, const std::vector<double>& variances);

// The stages for the first `dim` of the axes that have these variances.
simd::Stages plan_stages(const std::vector<double>& variances, Index dim);

// How many axes a filter should have, if every pair that passes it is then measured in full.
// It is tried on `sample`, a few hundred rows in the principal axes.
Index count_filter_axes(Matrix<const double> sample, const Team& team);

}  // namespace nearwise
