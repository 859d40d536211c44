// Symmetric eigenproblems on a whole team. LAPACK's threads would belong to the process, so that
// one fit's rounding would depend on what the others were doing.
#pragma once

#include "nearwise/support/team.hpp"

namespace nearwise {

// Reads the lower triangle. Writes the eigenvalues, largest first, and the eigenvectors as rows,
// with the same bits on any team. Throws std::domain_error unless the entries are finite.
void descending_eigh(Matrix<const double> matrix, double* values, Matrix<double> vectors,
                     const Team& team);

}  // namespace nearwise
