#include "nearwise/kernels/hinge.hpp"

#include "nearwise/sweep/gradient_sweep.hpp"

namespace nearwise {
namespace {

template <class T>
class HingeLoss {
 public:
  struct RadiusState {
    T radius_sq;
  };

  HingeLoss(const Hinge<T>& hinge, const Row* labels)
      : kernels_(simd::kernels<T>()), hinge_(hinge), labels_(labels) {}

  RadiusState start(Row anchor) const {
    const T* margins = hinge_.margins[anchor];
    return {*std::max_element(margins, margins + hinge_.margins.cols)};
  }

  bool shrink_radius(RadiusState&, Row, const T*, const Label<T>*, Index) const { return false; }

  T resolution() const { return 0; }

  LossTerm evaluate(Row anchor, T* values, const Label<T>* labels, Index count) const {
    LossTerm term{};
    term.value =
        kernels_.hinge(values, labels, count, labels_[anchor], hinge_.margins[anchor],
                       hinge_.margins.cols, hinge_.weight, hinge_.slopes[anchor], &term.in_radius);
    return term;
  }

 private:
  const simd::Kernels<T>& kernels_;
  const Hinge<T>& hinge_;
  const Row* labels_;
};

// Sets all but the `max_impostors` smallest distances to infinity. Ties go to the earlier.
template <class T>
void keep_nearest(T* distances, Index count, Index max_impostors, std::vector<T>& scratch) {
  scratch.assign(distances, distances + count);
  std::nth_element(scratch.begin(), scratch.begin() + max_impostors - 1, scratch.end());
  const T last = scratch[max_impostors - 1];
  Index ties = std::count(scratch.begin(), scratch.begin() + max_impostors, last);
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
double hinge_pairs(const PairGraph& graph, Matrix<const T> points, const Hinge<T>& hinge,
                   Index max_impostors, Matrix<T> gradient, const Team& team) {
  const Index k = hinge.margins.cols;
  Buffer<T> values(graph.size());  // distances, then their derivatives
  std::vector<double> sums(ceil_div(points.rows, PairGraph::kRowsPerTask));
  graph.distances(points, values.data(), team);

  // Most anchors have too few pairs to fill a vector, so this goes pair by pair, with no branches.
  graph.for_rows(0, team, [&](Index begin, Index end) {
    std::vector<T> scratch;
    for (Index anchor = begin; max_impostors < points.rows && anchor < end; ++anchor) {
      const Index count = graph.offset(anchor + 1) - graph.offset(anchor);
      if (count > max_impostors) {
        keep_nearest(&values[graph.offset(anchor)], count, max_impostors, scratch);
      }
    }
    std::vector<Row> violations((end - begin) * k);
    double sum = 0;
    for (Index edge = graph.offset(begin); edge < graph.offset(end); ++edge) {
      const Row anchor = graph.pairs()[edge].anchor;
      const T distance = std::min(values[edge], std::numeric_limits<T>::max());
      Row violated = 0;
      for (Index target = 0; target < k; ++target) {
        const Row is_inside = distance < hinge.margins[anchor][target];
        violations[(anchor - begin) * k + target] += is_inside;
        violated += is_inside;
      }
      sum -= static_cast<double>(violated) * distance;
      values[edge] = -hinge.weight * static_cast<T>(violated);
    }
    for (Index at = 0; at < (end - begin) * k; ++at) {
      sum += static_cast<double>(violations[at]) * std::max(hinge.margins[begin][at], T{0});
      hinge.slopes[begin][at] = hinge.weight * static_cast<T>(violations[at]);
    }
    sums[begin / PairGraph::kRowsPerTask] = sum;
  });
  graph.add_gradient(points, values.data(), gradient, team);
  return hinge.weight * std::accumulate(sums.begin(), sums.end(), 0.0);
}

#define NEARWISE_INSTANTIATE(T)                                                            \
  template double hinge_sweep(const Pairing<T>&, const Hinge<T>&, Matrix<T>, const Team&); \
  template double hinge_pairs(const PairGraph&, Matrix<const T>, const Hinge<T>&, Index,   \
                              Matrix<T>, const Team&);
NEARWISE_INSTANTIATE(float)
NEARWISE_INSTANTIATE(double)

}  // namespace nearwise
