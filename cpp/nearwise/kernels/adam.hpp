// A step of AdamW (Loshchilov and Hutter, 2019) with one second moment for a whole tensor.
#pragma once

#include <cmath>

#include "nearwise/simd/dispatch.hpp"

namespace nearwise {

struct AdamRates {
  double step;       // the learning rate
  double decay;      // the share that the parameters lose
  double momentum;   // the gradient's share in the first moment
  double square;     // its mean square's share in the second
  double averaging;  // the new parameters' share in their running average
};

template <class T>
void adam_step(const T* gradient, Index size, const AdamRates& rates, T* parameters, T* momentum,
               double* second_moment, T* average) {
  const double square =
      simd::kernels<T>().dot(gradient, gradient, size) / static_cast<double>(size);
  *second_moment += rates.square * (square - *second_moment);
  const auto step = static_cast<T>(rates.step / (std::sqrt(*second_moment) + 1e-9));
  const auto kept = static_cast<T>(1 - rates.decay);
  const auto fresh = static_cast<T>(rates.momentum);
  const auto averaging = static_cast<T>(rates.averaging);
  for (Index at = 0; at < size; ++at) {
    const T moment = momentum[at] + fresh * (gradient[at] - momentum[at]);
    // A dead unit's moment would decay into subnormal numbers, which are slow.
    momentum[at] = std::abs(moment) > static_cast<T>(1e-20) ? moment : 0;
  }
  for (Index at = 0; at < size; ++at) {
    parameters[at] = kept * parameters[at] - step * momentum[at];
    average[at] += averaging * (parameters[at] - average[at]);
  }
}

}  // namespace nearwise
