// A quadratic form on each row of a matrix, and the adjoint of that map.
#pragma once

#include "nearwise/support/team.hpp"

namespace nearwise {

// forms[i] = rows[i]ᵀ matrix rows[i]
void quadratic_forms(Matrix<const double> rows, Matrix<const double> matrix, double* forms,
                     const Team& team);

// scatter = Σ weights[i] rows[i] rows[i]ᵀ. Rows of weight 0 cost nothing.
void weighted_scatter(Matrix<const double> rows, const double* weights, Matrix<double> scatter,
                      const Team& team);

}  // namespace nearwise
