#include "nearwise/kernels/regression.hpp"

#include <cstring>

#include "nearwise/kernels/softmax_losses.hpp"
#include "nearwise/sweep/gradient_sweep.hpp"

namespace nearwise {

template <class T>
double regression_sweep(Matrix<const T> points, const T* targets, Selection anchors, double cutoff,
                        Matrix<T> gradient, const Team& team) {
  if (points.rows == 0) return 0;
  // The loss ignores the targets' offset, and a label may not be negative.
  const T lowest = *std::min_element(targets, targets + points.rows);
  std::vector<T> raised(points.rows);
  std::transform(targets, targets + points.rows, raised.begin(),
                 [lowest](T target) { return std::abs(target - lowest); });
  const Selection items{nullptr, points.rows};
  std::vector<Row> labels = listed(items);
  if constexpr (RegressionLoss<T>::kLabelIsTarget) {
    std::memcpy(labels.data(), raised.data(), raised.size() * sizeof(T));
  }
  return gradient_sweep(Pairing<T>{points, labels.data(), anchors, items},
                        RegressionLoss<T>(raised.data(), cutoff), gradient, team);
}

template double regression_sweep(Matrix<const float>, const float*, Selection, double,
                                 Matrix<float>, const Team&);
template double regression_sweep(Matrix<const double>, const double*, Selection, double,
                                 Matrix<double>, const Team&);

}  // namespace nearwise
