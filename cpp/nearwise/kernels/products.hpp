// The two tall matrix products of a fit, split among our threads, with BLAS on one thread each.
#pragma once

#include "nearwise/support/team.hpp"

namespace nearwise {

// embedding = points mapᵀ
template <class T>
void project(Matrix<const T> points, Matrix<const T> map, Matrix<T> embedding, const Team& team);

// result = gradientᵀ points, summed in float64 over blocks of rows
template <class T>
void backproject(Matrix<const T> gradient, Matrix<const T> points, Matrix<double> result,
                 const Team& team);

}  // namespace nearwise
