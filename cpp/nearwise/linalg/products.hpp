// Dense matrix products and triangular solves, split among a team.
#pragma once

#include "nearwise/support/team.hpp"

namespace nearwise {

// product = a b. Its bits do not depend on the team's size.
template <class T>
void matmul(Strided<const T> a, Strided<const T> b, Matrix<T> product, const Team& team);

// embedding = points mapᵀ
template <class T>
void project(Matrix<const T> points, Matrix<const T> map, Matrix<T> embedding, const Team& team);

// embedding = (points - centre) mapᵀ + offset
template <class T>
void affine_map(Matrix<const T> points, const T* centre, Matrix<const T> map, const T* offset,
                Matrix<T> embedding, const Team& team);

// result = gradientᵀ points, summed in float64 over blocks of rows
template <class T>
void backproject(Matrix<const T> gradient, Matrix<const T> points, Matrix<double> result,
                 const Team& team);

// Replaces each row b with the x of L x = b, or of Lᵀ x = b, for a lower triangular L.
void solve_triangular(Matrix<const double> lower, bool transposes, Matrix<double> rows,
                      const Team& team);

}  // namespace nearwise
