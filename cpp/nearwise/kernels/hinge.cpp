#include "nearwise/kernels/hinge.hpp"

#include "nearwise/sweep/gradient_sweep.hpp"

namespace nearwise {
namespace {

template <class T>
class HingeLoss {
 public:
  struct Reach {
    T limit;
  };

  HingeLoss(const Hinge<T>& hinge, const Row* labels)
      : kernels_(simd::kernels<T>()), hinge_(hinge), labels_(labels) {}

  Reach start(Row anchor) const {
    const T* margins = hinge_.margins[anchor];
    return {*std::max_element(margins, margins + hinge_.margins.cols)};
  }

  bool narrow(Reach&, Row, const T*, const Label<T>*, Index) const { return false; }

  Term weigh(Row anchor, T* values, const Label<T>* labels, Index count) const {
    Term term{};
    const Label<T> own = labels != nullptr ? labels_[anchor] : 0;
    term.value =
        kernels_.hinge(values, labels, count, own, hinge_.margins[anchor], hinge_.margins.cols,
                       hinge_.weight, hinge_.slopes[anchor], &term.in_reach);
    return term;
  }

 private:
  const simd::Kernels<T>& kernels_;
  const Hinge<T>& hinge_;
  const Row* labels_;
};

// Puts all but the `most` smallest distances out of reach. Ties go to the earlier.
template <class T>
void keep_nearest(T* distances, Index count, Index most, std::vector<T>& scratch) {
  scratch.assign(distances, distances + count);
  std::nth_element(scratch.begin(), scratch.begin() + most - 1, scratch.end());
  const T last = scratch[most - 1];
  Index ties = std::count(scratch.begin(), scratch.begin() + most, last);
  for (Index at = 0; at < count; ++at) {
    if (distances[at] > last || (distances[at] == last && ties-- <= 0)) {
      distances[at] = kInfinity<T>;
    }
  }
}

}  // namespace

template <class T>
double hinge_sweep(const Pairing<T>& pairing, const Hinge<T>& hinge, Matrix<T> gradient,
                   const Team& team) {
  std::fill_n(hinge.slopes.data, hinge.slopes.rows * hinge.slopes.cols, T{0});
  return gradient_sweep(pairing, HingeLoss<T>(hinge, pairing.labels), gradient, team);
}

template <class T>
double hinge_pairs(const PairGraph& pairs, Matrix<const T> points, const Hinge<T>& hinge,
                   Index most, Matrix<T> gradient, const Team& everyone) {
  const simd::Kernels<T>& kernels = simd::kernels<T>();
  const HingeLoss<T> loss(hinge, nullptr);
  const Team team = pairs.team_for(points.cols, everyone);
  Buffer<T> weights(pairs.size());
  std::vector<double> values(ceil_div(points.rows, PairGraph::kRowsPerTask));

  team.share_ranges(points.rows, PairGraph::kRowsPerTask, [&](Index begin, Index end, int) {
    Buffer<T> distances;
    std::vector<T> scratch;
    double value = 0;
    for (auto anchor = static_cast<Row>(begin); anchor < end; ++anchor) {
      const Row* items = pairs.items_of(anchor);
      const Index count = pairs.degree(anchor);
      if (count == 0) {
        std::fill_n(hinge.slopes[anchor], hinge.slopes.cols, T{0});
        continue;
      }
      const Index padded = round_up(count, kernels.lanes);
      distances.reserve(padded);
      std::fill(distances.data() + count, distances.data() + padded, kInfinity<T>);
      kernels.row_distances(points[anchor], points.data, points.cols, items, count,
                            distances.data());
      if (count > most) keep_nearest(distances.data(), count, most, scratch);
      value += loss.weigh(anchor, distances.data(), nullptr, padded).value;
      std::copy_n(distances.data(), count, &weights[pairs.offset(anchor)]);
      // While the items are still in cache.
      kernels.row_gradient(points[anchor], points.data, points.cols, items, count, distances.data(),
                           gradient[anchor], nullptr);
    }
    values[begin / PairGraph::kRowsPerTask] = value;
  });
  pairs.add_item_gradient(points, weights.data(), gradient, team);
  return std::accumulate(values.begin(), values.end(), 0.0);
}

#define NEARWISE_INSTANTIATE(T)                                                            \
  template double hinge_sweep(const Pairing<T>&, const Hinge<T>&, Matrix<T>, const Team&); \
  template double hinge_pairs(const PairGraph&, Matrix<const T>, const Hinge<T>&, Index,   \
                              Matrix<T>, const Team&);
NEARWISE_INSTANTIATE(float)
NEARWISE_INSTANTIATE(double)

}  // namespace nearwise
