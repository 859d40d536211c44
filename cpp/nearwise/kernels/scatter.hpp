// The sums of squares that the closed-form learners need, in one pass and in float64.
#pragma once

#include <vector>

#include "nearwise/support/team.hpp"

namespace nearwise {

// Points are measured from an origin that the caller picks near them. With g a group of n_g
// points with mean m_g, and S_g its scatter about that mean:
struct GroupSums {
  explicit GroupSums(Index dim);
  void add(const GroupSums& other);

  Index dim;
  double count = 0;              // Σ n_g
  std::vector<double> total;     // Σ n_g m_g
  std::vector<double> between;   // Σ n_g m_g m_gᵀ
  std::vector<double> within;    // Σ S_g
  std::vector<double> unbiased;  // Σ S_g n_g / (n_g - 1), over groups of two or more
};

// Group g is the rows members[bounds[g]..bounds[g + 1]). It is fastest with equal sizes together.
template <class T>
GroupSums group_sums(Matrix<const T> points, const Row* members, const std::int64_t* bounds,
                     Index n_groups, const double* origin, const Team& team);

// Each pair of rows first[i] and second[i] is a group of two that counts weights[i] times.
template <class T>
GroupSums pair_sums(Matrix<const T> first, Matrix<const T> second, const double* weights,
                    const double* origin, const Team& team);

}  // namespace nearwise
