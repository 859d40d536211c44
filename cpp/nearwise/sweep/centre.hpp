// The point about which a sweep works. Rounding error grows with the norms, so it is near the rows.
#pragma once

#include <cmath>
#include <stdexcept>
#include <vector>

#include "nearwise/support/stored_rows.hpp"

namespace nearwise {

// A median of a sample, axis by axis, because one outlier can move a mean far from every point.
template <class T>
std::vector<T> sampled_median(StoredRows<T> points, Selection rows) {
  const Index size = std::min<Index>(rows.size, 31);
  std::vector<T> median(points.cols);
  std::vector<T> sample(size);
  for (Index axis = 0; size > 0 && axis < points.cols; ++axis) {
    for (Index at = 0; at < size; ++at) {
      const T value = points.at(rows[at * rows.size / size], axis);
      sample[at] = std::isfinite(value) ? value : 0;
    }
    std::nth_element(sample.begin(), sample.begin() + size / 2, sample.end());
    median[axis] = sample[size / 2];
  }
  return median;
}

// No squared distance overflows T while the centred coordinates are below this.
template <class T>
double largest_coordinate(Index dim) {
  return std::sqrt(std::numeric_limits<T>::max() / static_cast<double>(16 * dim));
}

// Throws std::overflow_error unless all are below `largest`, as a NaN is not.
template <class V>
void check_coordinates(const V* values, Index count, double largest) {
  const auto limit = static_cast<V>(largest);
  // Summed in V, with no early exit, so that the loop is vectorised.
  V outside[4] = {};
  Index at = 0;
  for (; at + 4 <= count; at += 4) {
    for (Index part = 0; part < 4; ++part)
      outside[part] += std::abs(values[at + part]) < limit ? V{0} : V{1};
  }
  for (; at < count; ++at) outside[0] += std::abs(values[at]) < limit ? V{0} : V{1};
  if (outside[0] + outside[1] + outside[2] + outside[3] > 0) {
    throw std::overflow_error(
        "the points are so far apart that their squared distances overflow; rescale them");
  }
}

}  // namespace nearwise
