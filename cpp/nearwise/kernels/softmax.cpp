#include "nearwise/kernels/softmax.hpp"

#include <cmath>

#include "nearwise/sweep/gradient_sweep.hpp"

namespace nearwise {
namespace {

template <class T>
class SoftmaxLoss {
 public:
  struct RadiusState {
    T radius_sq = kInfinity<T>;
    simd::Minima<T> nearest{kInfinity<T>, kInfinity<T>};
  };

  SoftmaxLoss(const Row* labels, double log_floor, double cutoff)
      : kernels_(simd::kernels<T>()),
        labels_(labels),
        log_floor_(log_floor),
        cutoff_(static_cast<T>(cutoff)),
        floor_gap_(log_floor > 0 ? static_cast<T>(std::max(0.0, -std::log(log_floor))) : 0) {}

  RadiusState start(Row) const { return {}; }

  bool shrink_radius(RadiusState& state, Row anchor, const T* distances, const Label<T>* labels,
                     Index count) const {
    simd::Minima<T> nearest = state.nearest;
    for (Index at = 0; at < count; ++at) {
      nearest.any = std::min(nearest.any, distances[at]);
      const T own = labels[at] == labels_[anchor] ? distances[at] : kInfinity<T>;
      nearest.own_class = std::min(nearest.own_class, own);
    }
    const T before = state.radius_sq;
    state = {radius_sq(nearest), nearest};
    return state.radius_sq < before;
  }

  // On embeddings, rounding to this moves a map's gradient far less than the cut-off does.
  T resolution() const { return 16 * std::exp(-cutoff_); }

  LossTerm evaluate(Row anchor, T* values, const Label<T>* labels, Index count) const {
    const Label<T> own = labels_[anchor];
    const simd::Minima<T> nearest = kernels_.minima(values, labels, count, own);
    if (nearest.any == kInfinity<T>) {
      std::fill_n(values, count, T{0});
      return {value_of(0), 0};
    }
    double sums[2];
    const Index in_radius =
        kernels_.exponentiate(values, labels, count, own, nearest.any, radius_sq(nearest), sums);
    const double total = sums[0] + sums[1];
    const double p_other = sums[0] / total;
    const double p_own = sums[1] / total;
    // With q the probability of picking a neighbour, ∂p/∂d is p × q if it is of another class, and
    // -(1 - p) × q if it is of the anchor's.
    const double slope = (log_floor_ > 0 ? 1 / (p_own + log_floor_) : 1) / total;
    kernels_.scale_by_class(values, labels, count, own, static_cast<T>(slope * p_own),
                            static_cast<T>(-slope * p_other));
    return {value_of(p_own), in_radius};
  }

 private:
  // The log loss needs a small p to full relative precision, so its cut-off counts from the nearest
  // item of the anchor's class. Past a gap of -log(floor) that item's probability is under the
  // floor, and the cut-off counts from there. Without a floor the gap is 0.
  T radius_sq(simd::Minima<T> nearest) const {
    return std::min(nearest.own_class, nearest.any + floor_gap_) + cutoff_;
  }

  double value_of(double p) const { return log_floor_ > 0 ? std::log(p + log_floor_) : p; }

  const simd::Kernels<T>& kernels_;
  const Row* labels_;
  double log_floor_;
  T cutoff_;
  T floor_gap_;
};

}  // namespace

template <class T>
double softmax_sweep(const Pairing<T>& pairing, double log_floor, double cutoff, Matrix<T> gradient,
                     const Team& team) {
  return gradient_sweep(pairing, SoftmaxLoss<T>(pairing.labels, log_floor, cutoff), gradient, team);
}

template <class T>
double candidate_softmax(const Side<T>& anchors, const Row* anchor_labels,
                         const Side<T>& candidates, const Row* candidate_labels, const Row* selves,
                         Score score, double log_floor, double cutoff, const Team& team) {
  return dense_loss(anchors, candidates, candidate_labels, selves, score,
                    SoftmaxLoss<T>(anchor_labels, log_floor, cutoff), team);
}

#define NEARWISE_INSTANTIATE(T)                                                             \
  template double softmax_sweep(const Pairing<T>&, double, double, Matrix<T>, const Team&); \
  template double candidate_softmax(const Side<T>&, const Row*, const Side<T>&, const Row*, \
                                    const Row*, Score, double, double, const Team&);
NEARWISE_INSTANTIATE(float)
NEARWISE_INSTANTIATE(double)

}  // namespace nearwise
