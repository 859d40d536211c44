// The graphical lasso by block coordinate descent on the precision matrix (DP-GLASSO; Mazumder and
// Hastie, 2012), which stays positive definite however roughly each block is solved.
#pragma once

#include "nearwise/support/team.hpp"

namespace nearwise {

// One pass over the columns of M, the `precision`, towards the minimum of
// tr(covariance M) - log det M + Σ penalties |M|. `dual` carries each column's solution from pass
// to pass, and its entries lie within ±penalties. The covariance should have a diagonal near 1.
void graphical_lasso_pass(Matrix<const double> covariance, Matrix<const double> penalties,
                          Matrix<double> precision, Matrix<double> dual, const Team& team);

}  // namespace nearwise
