#include "nearwise/kernels/graphical_lasso.hpp"

#include <cmath>
#include <vector>

#include "nearwise/simd/dispatch.hpp"

namespace nearwise {
namespace {

constexpr int kMaxCycles = 200;
constexpr double kTolerance = 1e-10;

// Minimises (s + u)ᵀ M (s + u) over the box, by coordinates, leaving out `column`. `slopes` is
// M (s + u), and is kept so.
void solve_box(Matrix<const double> precision, Index column, const double* bounds, double* u,
               double* slopes) {
  for (int cycle = 0; cycle < kMaxCycles; ++cycle) {
    double largest = 0;
    for (Index at = 0; at < precision.rows; ++at) {
      const double* row = precision[at];
      const double moved = std::clamp(u[at] - slopes[at] / row[at], -bounds[at], bounds[at]);
      const double change = moved - u[at];
      if (at == column || change == 0) continue;
      u[at] = moved;
      for (Index other = 0; other < precision.rows; ++other) slopes[other] += change * row[other];
      largest = std::max(largest, std::abs(change));
    }
    if (largest < kTolerance) return;
  }
}

}  // namespace

void graphical_lasso_pass(Matrix<const double> covariance, Matrix<const double> penalties,
                          Matrix<double> precision, Matrix<double> dual, const Team& team) {
  const Index dim = covariance.rows;
  const auto dot = simd::kernels<double>().dot;
  std::vector<double> shifted(dim);
  std::vector<double> slopes(dim);
  for (Index column = 0; column < dim; ++column) {
    const auto shift = [&] {
      std::transform(covariance[column], covariance[column + 1], dual[column], shifted.begin(),
                     std::plus<>());
      shifted[column] = 0;
    };
    shift();
    for (Index at = 0; at < dim; ++at) slopes[at] = dot(precision[at], shifted.data(), dim);
    solve_box(precision, column, penalties[column], dual[column], slopes.data());
    shift();

    const double variance = covariance[column][column];
    for (Index at = 0; at < dim; ++at) {
      precision[at][column] = precision[column][at] = -slopes[at] / variance;
      dual[at][column] = dual[column][at];
    }
    precision[column][column] = (1 + dot(shifted.data(), slopes.data(), dim) / variance) / variance;
    team.check_cancelled();
  }
}

}  // namespace nearwise
