#include "nearwise/kernels/softmax.hpp"

#include "nearwise/kernels/softmax_losses.hpp"
#include "nearwise/sweep/gradient_sweep.hpp"

namespace nearwise {

template <class T>
double softmax_sweep(const Pairing<T>& pairing, double log_epsilon, double cutoff,
                     Matrix<T> gradient, const Team& team) {
  return gradient_sweep(pairing, SoftmaxLoss<T>(pairing.labels, log_epsilon, cutoff), gradient,
                        team);
}

template double softmax_sweep(const Pairing<float>&, double, double, Matrix<float>, const Team&);
template double softmax_sweep(const Pairing<double>&, double, double, Matrix<double>, const Team&);

}  // namespace nearwise
