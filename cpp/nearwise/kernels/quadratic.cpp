#include "nearwise/kernels/quadratic.hpp"

#include <vector>

#include "nearwise/simd/multiply.hpp"

namespace nearwise {
namespace {

// A block of rows and its product stay in cache.
constexpr Index kRows = 384;
// Only the bands of a symmetric product that reach under its diagonal are computed.
constexpr Index kBand = 48;

Team team_for(Index n_rows, Index dim, const Team& team) {
  return team.for_work(static_cast<double>(n_rows) * static_cast<double>(dim * dim));
}

}  // namespace

void quadratic_forms(Matrix<const double> rows, Matrix<const double> matrix, double* forms,
                     const Team& full_team) {
  const Index dim = rows.cols;
  const Team team = team_for(rows.rows, dim, full_team);
  const auto dot = simd::kernels<double>().dot;
  std::vector<Buffer<double>> scratch(team.size());
  team.parallel_for_ranges(
      rows.rows, team.even_step(rows.rows, kRows), [&](Index begin, Index end, int worker) {
        scratch[worker].reserve((end - begin) * dim);
        const Matrix<double> images{scratch[worker].data(), end - begin, dim};
        multiply(strided(rows.slice(begin, end)), strided(matrix), strided(images));
        for (Index row = begin; row < end; ++row) {
          forms[row] = dot(rows[row], images[row - begin], dim);
        }
      });
}

void weighted_scatter(Matrix<const double> rows, const double* weights, Matrix<double> scatter,
                      const Team& full_team) {
  const Index dim = rows.cols;
  std::vector<Index> active;
  for (Index row = 0; row < rows.rows; ++row) {
    if (weights[row] != 0) active.push_back(row);
  }
  const auto count = static_cast<Index>(active.size());
  const Team team = team_for(count, dim, full_team);
  const Index step = team.even_step(count, kRows);
  std::vector<Buffer<double>> sums(team.size());
  std::vector<Buffer<double>> scratch(team.size());

  team.parallel_for_static(ceil_div(count, step), [&](Index block, int worker) {
    if (sums[worker].size() == 0) sums[worker] = Buffer<double>(dim * dim, 0);
    const Index size = std::min(step, count - block * step);
    scratch[worker].reserve(2 * size * dim);
    const Matrix<double> plain{scratch[worker].data(), size, dim};
    const Matrix<double> weighted{plain[size], size, dim};
    for (Index at = 0; at < size; ++at) {
      const Index row = active[block * step + at];
      std::copy_n(rows[row], dim, plain[at]);
      std::transform(rows[row], rows[row + 1], weighted[at],
                     [weight = weights[row]](double value) { return weight * value; });
    }
    const auto sum = strided(Matrix<double>{sums[worker].data(), dim, dim});
    const Index band = std::max(kBand, round_up(dim / 6, kBand));
    for (Index begin = 0; begin < dim; begin += band) {
      const Index end = std::min(dim, begin + band);
      multiply(transposed(column_range(constant(strided(weighted)), begin, end)),
               column_range(constant(strided(plain)), 0, end),
               column_range(row_range(sum, begin, end), 0, end), Update::kAdd);
    }
  });

  for (Index row = 0; row < dim; ++row) {
    for (Index col = 0; col <= row; ++col) {
      double total = 0;
      for (const Buffer<double>& sum : sums) total += sum.size() > 0 ? sum[row * dim + col] : 0;
      scatter[row][col] = scatter[col][row] = total;
    }
  }
}

}  // namespace nearwise
