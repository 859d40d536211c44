#include "nearwise/sweep/stages.hpp"

#include <numeric>

namespace nearwise {

double variance_before(Index end, const std::vector<double>& variances) {
  return std::accumulate(variances.begin(), variances.begin() + end, 0.0) /
         std::accumulate(variances.begin(), variances.end(), 0.0);
}

// A check costs about three coordinates, so a stage ends only where the axes so far hold over 40%
// of the variance and a third of the axes remain.
simd::Stages plan_stages(const std::vector<double>& variances, Index dim) {
  simd::Stages stages{};
  for (const Index end : {8, 16, 32, 48, 64, 128, 256}) {
    if (3 * end > 2 * dim) break;
    if (variance_before(end, variances) > 0.4) stages.ends[stages.count++] = end;
  }
  stages.ends[stages.count++] = dim;
  return stages;
}

Index count_filter_axes(Matrix<const double> sample, const Team& team) {
  constexpr Index kAnchors = 32;
  constexpr Index kStep = 16;
  // The trial's radius holds one row in this many.
  constexpr Index kSparsity = 64;
  const Index n_steps = ceil_div(sample.cols, kStep);
  std::vector<Index> passed(kAnchors * n_steps);
  team.parallel_for(kAnchors, [&](Index at, int) {
    const double* anchor = sample[at * sample.rows / kAnchors];
    std::vector<double> partial(n_steps * sample.rows);  // [step][row]
    for (Index row = 0; row < sample.rows; ++row) {
      double distance = 0;
      for (Index step = 0; step < n_steps; ++step) {
        distance += std::transform_reduce(anchor + step * kStep,
                                          anchor + std::min(sample.cols, (step + 1) * kStep),
                                          sample[row] + step * kStep, 0.0, std::plus<>(),
                                          [](double a, double b) { return (a - b) * (a - b); });
        partial[step * sample.rows + row] = distance;
      }
    }
    double* whole = &partial[(n_steps - 1) * sample.rows];
    std::nth_element(whole, whole + sample.rows / kSparsity, whole + sample.rows);
    const double radius_sq = whole[sample.rows / kSparsity];
    for (Index step = 0; step < n_steps; ++step) {
      const double* first = &partial[step * sample.rows];
      passed[step * kAnchors + at] = std::count_if(
          first, first + sample.rows, [&](double value) { return value <= radius_sq; });
    }
  });

  // In cycles for each pair. Stages drop most tiles early, so an axis costs a quarter of its share.
  const auto cost = [&](Index step) {
    const auto count =
        std::accumulate(&passed[step * kAnchors], &passed[step * kAnchors] + kAnchors, Index{0});
    const double fraction =
        static_cast<double>(count) / static_cast<double>(kAnchors * sample.rows);
    return static_cast<double>((step + 1) * kStep) / 64 +
           fraction * (30 + static_cast<double>(sample.cols) / 4);
  };
  Index best = 0;
  for (Index step = 1; step < n_steps; ++step) best = cost(step) < cost(best) ? step : best;
  return std::min(sample.cols, (best + 1) * kStep);
}

}  // namespace nearwise
