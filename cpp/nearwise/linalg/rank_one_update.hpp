// The merge of Cuppen's divide and conquer for a symmetric tridiagonal eigenproblem.
#pragma once

#include "nearwise/support/team.hpp"

namespace nearwise {

// `values`, and the rows of the square `vectors`, hold the eigenpairs of two blocks that meet
// before row `middle`, in any order. Each block's diagonal has had |coupling| taken off there.
// Replaces them with the eigenpairs of the whole. The matrix's norm must be about 1.
void merge_eigenpairs(double* values, Strided<double> vectors, Index middle, double coupling,
                      const Team& team);

}  // namespace nearwise
