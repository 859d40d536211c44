#include "nearwise/kernels/regression.hpp"

#include "nearwise/kernels/softmax_losses.hpp"
#include "nearwise/sweep/gradient_sweep.hpp"

namespace nearwise {

template <class T>
double regression_sweep(Matrix<const T> points, const T* targets, Selection anchors, double cutoff,
                        Matrix<T> gradient, const Team& team) {
  const Selection items{nullptr, points.rows};
  // The sweep carries each item's label to the loss, which looks up the target by it.
  const std::vector<Row> labels = listed(items);
  return gradient_sweep(Pairing<T>{points, labels.data(), anchors, items},
                        RegressionLoss<T>(targets, cutoff), gradient, team);
}

template double regression_sweep(Matrix<const float>, const float*, Selection, double,
                                 Matrix<float>, const Team&);
template double regression_sweep(Matrix<const double>, const double*, Selection, double,
                                 Matrix<double>, const Team&);

}  // namespace nearwise
