#include "nearwise/linalg/eigen.hpp"

#include <cmath>
#include <stdexcept>

#include "nearwise/linalg/rank_one_update.hpp"
#include "nearwise/linalg/tridiagonal.hpp"

namespace nearwise {
namespace {

// A power of two, which rounds nothing, that brings a magnitude to about 1.
double normaliser(double largest) {
  return std::exp2(-std::clamp(std::logb(largest), -1000.0, 1000.0));
}

double largest_in_lower_triangle(Matrix<const double> matrix) {
  double largest = 0;
  for (Index row = 0; row < matrix.rows; ++row) {
    for (Index col = 0; col <= row; ++col) {
      if (std::abs(matrix[row][col]) <= largest) continue;
      largest = std::abs(matrix[row][col]);
      if (!std::isfinite(largest)) throw std::domain_error("the matrix is not finite");
    }
  }
  return largest;
}

// Starts from blocks of one row, and merges neighbours until one block is left.
std::vector<double> divide_and_conquer(const Tridiagonal& reduced, Matrix<double> vectors,
                                       const Team& team) {
  const Index size = vectors.rows;
  std::vector<double> values = reduced.diagonal;
  for (Index row = 1; row < size; ++row) {
    values[row - 1] -= std::abs(reduced.off_diagonal[row]);
    values[row] -= std::abs(reduced.off_diagonal[row]);
  }
  team.parallel_for_ranges(size, 256, [&](Index begin, Index end, int) {
    std::fill(vectors[begin], vectors[end], 0.0);
    for (Index row = begin; row < end; ++row) vectors[row][row] = 1;
  });

  Index n_blocks = 1;
  while (n_blocks < size) n_blocks *= 2;
  for (; n_blocks > 1; n_blocks /= 2) {
    const bool has_one_each = n_blocks >= Index{2} * team.size();
    const Team inner = has_one_each ? team.at_most(1) : team;
    (has_one_each ? team : team.at_most(1)).parallel_for(n_blocks / 2, [&](Index pair, int) {
      const Index begin = 2 * pair * size / n_blocks;
      const Index middle = (2 * pair + 1) * size / n_blocks;
      const Index end = (2 * pair + 2) * size / n_blocks;
      if (begin == middle || middle == end) return;
      merge_eigenpairs(&values[begin], column_range(strided(vectors.slice(begin, end)), begin, end),
                       middle - begin, reduced.off_diagonal[middle], inner);
    });
  }
  return values;
}

}  // namespace

void descending_eigh(Matrix<const double> matrix, double* values, Matrix<double> vectors,
                     const Team& full_team) {
  const Index size = matrix.rows;
  const Team team = full_team.for_work(std::pow(static_cast<double>(size), 3));
  const double scale = normaliser(largest_in_lower_triangle(matrix));
  const Tridiagonal reduced(matrix, scale, team);
  Buffer<double> unsorted(size * size);
  const std::vector<double> found =
      divide_and_conquer(reduced, {unsorted.data(), size, size}, team);

  std::vector<Row> order = listed({nullptr, size});
  std::stable_sort(order.begin(), order.end(), [&](Row a, Row b) { return found[a] > found[b]; });
  team.parallel_for_ranges(size, 256, [&](Index begin, Index end, int) {
    for (Index at = begin; at < end; ++at) {
      values[at] = found[order[at]] / scale;
      std::copy_n(&unsorted[order[at] * size], size, vectors[at]);
    }
  });
  reduced.back_transform(vectors, team);
}

}  // namespace nearwise
