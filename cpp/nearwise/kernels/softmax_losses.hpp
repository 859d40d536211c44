// One anchor's term of NCA's objective and of MLKR's loss, as the sweeps take them.
#pragma once

#include <cmath>

#include "nearwise/simd/dispatch.hpp"
#include "nearwise/sweep/sweep_state.hpp"

namespace nearwise {

template <class T>
class SoftmaxLoss {
 public:
  struct RadiusState {
    T radius_sq = kInfinity<T>;
    simd::Minima<T> nearest{kInfinity<T>, kInfinity<T>};
  };

  SoftmaxLoss(const Row* labels, double log_epsilon, double cutoff)
      : kernels_(simd::kernels<T>()),
        labels_(labels),
        log_floor_(log_epsilon),
        cutoff_(static_cast<T>(cutoff)),
        epsilon_gap_(log_epsilon > 0 ? static_cast<T>(std::max(0.0, -std::log(log_epsilon))) : 0) {}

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
  // item of the anchor's class. Past a gap of -log(epsilon) that item's probability is under
  // epsilon, and the cut-off counts from there. Without an epsilon the gap is 0.
  T radius_sq(simd::Minima<T> nearest) const {
    return std::min(nearest.own_class, nearest.any + epsilon_gap_) + cutoff_;
  }

  double value_of(double p) const { return log_floor_ > 0 ? std::log(p + log_floor_) : p; }

  const simd::Kernels<T>& kernels_;
  const Row* labels_;
  double log_floor_;
  T cutoff_;
  T epsilon_gap_;
};

// The squared error of an anchor's soft vote.
template <class T>
class RegressionLoss {
 public:
  // An item's label holds the bits of its target if they fit, and else its row in `targets`. To
  // look each one up takes two fifths of a sweep's time.
  static constexpr bool kLabelIsTarget = sizeof(T) == sizeof(Row);

  struct RadiusState {
    T radius_sq = kInfinity<T>;
  };

  RegressionLoss(const T* targets, double cutoff)
      : kernels_(simd::kernels<T>()), targets_(targets), cutoff_(static_cast<T>(cutoff)) {}

  RadiusState start(Row) const { return {}; }

  bool shrink_radius(RadiusState& state, Row, const T* distances, const Label<T>* labels,
                     Index count) const {
    const T before = state.radius_sq;
    const Index whole = count / kernels_.lanes * kernels_.lanes;
    T nearest = kernels_.minima(distances, labels, whole, 0).any;
    for (Index at = whole; at < count; ++at) nearest = std::min(nearest, distances[at]);
    state.radius_sq = std::min(before, nearest + cutoff_);
    return state.radius_sq < before;
  }

  T resolution() const { return 16 * std::exp(-cutoff_); }

  LossTerm evaluate(Row anchor, T* values, const Label<T>* labels, Index count) const {
    if constexpr (kLabelIsTarget) {
      return evaluate_among(anchor, values, labels, reinterpret_cast<const T*>(labels), count);
    } else {
      std::vector<T> targets(round_up(count, kernels_.lanes));
      std::transform(labels, labels + targets.size(), targets.begin(),
                     [&](Label<T> row) { return targets_[std::max<Label<T>>(row, 0)]; });
      return evaluate_among(anchor, values, labels, targets.data(), count);
    }
  }

  // The same, where the items' targets are already side by side.
  LossTerm evaluate_among(Row anchor, T* values, const Label<T>* labels, const T* targets,
                          Index count) const {
    const T nearest = kernels_.minima(values, labels, count, anchor).any;
    if (nearest == kInfinity<T>) {
      std::fill_n(values, count, T{0});
      return {0, 0};
    }
    double sums[2];
    const Index in_radius =
        kernels_.exponentiate(values, labels, count, anchor, nearest, nearest + cutoff_, sums);
    const double total = sums[0] + sums[1];
    const T own = targets_[anchor];
    const double error = kernels_.moment(values, targets, count, own) / total;
    // With q the probability of picking a neighbour, the vote's slope in d is -q (target - vote).
    kernels_.scale_by_offset(values, targets, count, static_cast<T>(own + error),
                             static_cast<T>(-2 * error / total));
    return {error * error, in_radius};
  }

 private:
  const simd::Kernels<T>& kernels_;
  const T* targets_;
  T cutoff_;
};

}  // namespace nearwise
