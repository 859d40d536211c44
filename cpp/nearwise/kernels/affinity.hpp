// LFDA's sums over the pairs within each class, with no matrix of affinities.
#pragma once

#include <cstdint>

#include "nearwise/support/team.hpp"

namespace nearwise {

// Class c is the rows from bounds[c] to bounds[c + 1], which should be centred. Within it the
// affinity of two rows is exp(-squared distance × scales[i] × scales[j]). Each row's degree is the
// sum of its affinities to the others, and its `later` is Σ affinity × row over the rows after it.
template <class T>
void affinity_sums(Matrix<const T> points, const std::int64_t* bounds, Index n_classes,
                   const T* scales, double* degrees, Matrix<T> later, const Team& team);

}  // namespace nearwise
