#include "nearwise/kernels/softmax.hpp"

#include "nearwise/kernels/softmax_losses.hpp"
#include "nearwise/sweep/gradient_sweep.hpp"

namespace nearwise {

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
