#include "nearwise/kernels/contrastive.hpp"

#include <cmath>
#include <utility>

#include "nearwise/simd/dispatch.hpp"

namespace nearwise {
namespace {

// A negative that scores this far under the best one has a share below float64's precision.
constexpr double kCutoff = 40;

}  // namespace

template <class T>
double contrastive_softmax(const Side<T>& anchors, const Side<T>& candidates, Relevance relevance,
                           const Team& team) {
  const simd::Kernels<T>& kernels = simd::kernels<T>();
  // NCA's kernels serve, with every candidate in another class than the anchor's.
  const std::vector<Label<T>> labels(round_up(candidates.rows.size, simd::kMaxLanes), 1);

  // `values` are the negated dot products.
  const auto weigh = [&](Row anchor, T* values, Index count) {
    const Row* relevant = relevance.candidates + relevance.starts[anchor];
    const double* weights = relevance.weights + relevance.starts[anchor];
    std::vector<T> own(relevance.starts[anchor + 1] - relevance.starts[anchor]);
    for (std::size_t at = 0; at < own.size(); ++at)
      own[at] = std::exchange(values[relevant[at]], kInfinity<T>);

    const T best = kernels.minima(values, labels.data(), count, 0).any;
    if (best == kInfinity<T>) {
      std::fill_n(values, count, T{0});
      return 0.0;
    }
    double sums[2];
    kernels.exponentiate(values, labels.data(), count, 0, best, best + static_cast<T>(kCutoff),
                         sums);
    const double log_negatives = std::log(sums[0]) - best;

    double loss = 0;
    double total_slope = 0;
    for (std::size_t at = 0; at < own.size(); ++at) {
      // The term is softplus(gap), and its slope the logistic function.
      const double gap = log_negatives + own[at];
      const double tail = std::exp(-std::abs(gap));
      const double slope = weights[at] * (gap > 0 ? 1 : tail) / (1 + tail);
      loss += weights[at] * (std::max(gap, 0.0) + std::log1p(tail));
      total_slope += slope;
      own[at] = static_cast<T>(slope);
    }
    // Under the floor the products would be subnormal numbers, which are slow.
    const auto factor = static_cast<T>(total_slope > 1e-18 ? -total_slope / sums[0] : 0);
    kernels.scale_by_class(values, labels.data(), count, 0, factor, factor);
    for (std::size_t at = 0; at < own.size(); ++at) values[relevant[at]] = own[at];
    return loss;
  };
  return dense_sweep<T>(anchors, candidates, Score::kNegatedDot, weigh, team);
}

template double contrastive_softmax(const Side<float>&, const Side<float>&, Relevance, const Team&);
template double contrastive_softmax(const Side<double>&, const Side<double>&, Relevance,
                                    const Team&);

}  // namespace nearwise
