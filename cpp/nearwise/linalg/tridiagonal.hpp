// Householder's reduction of a symmetric matrix to a tridiagonal one: A = Q T Qᵀ.
#pragma once

#include <vector>

#include "nearwise/support/team.hpp"

namespace nearwise {

class Tridiagonal {
 public:
  // Reads the lower triangle, and multiplies it by `scale`, which must bring it to about 1.
  Tridiagonal(Matrix<const double> matrix, double scale, const Team& team);

  // Turns T's eigenvectors, as rows, into A's.
  void back_transform(Matrix<double> vectors, const Team& team) const;

  std::vector<double> diagonal;
  std::vector<double> off_diagonal;  // entry i joins rows i - 1 and i

 private:
  void reduce(const Team& team);
  void make_reflector(Index row);
  Strided<const double> reflectors(Index begin, Index end) const;
  std::vector<double> block_factor(Index begin, Index end) const;

  Index size_;
  Index stride_;
  Buffer<double> rows_;  // once reduced, row i is the v of the reflection I - τ v vᵀ
  std::vector<double> taus_;
};

}  // namespace nearwise
