// Rows at unit length, in float64 and in a fixed order, so that the numpy twin has the same bits.
#pragma once

#include <cmath>
#include <numeric>

#include "nearwise/support/team.hpp"

namespace nearwise {

// Of the row times `scale`.
template <class T>
double row_length(const T* row, Index dim, double scale) {
  constexpr Index kParts = 16;
  const auto square = [&](Index axis) { return (row[axis] * scale) * (row[axis] * scale); };
  double parts[kParts] = {};
  Index axis = 0;
  for (; axis + kParts <= dim; axis += kParts) {
    for (Index part = 0; part < kParts; ++part) parts[part] += square(axis + part);
  }
  for (; axis < dim; ++axis) parts[axis % kParts] += square(axis);
  return std::sqrt(std::accumulate(parts, parts + kParts, 0.0));
}

// A row of zeros stays so, and columns of `units` beyond those of `points` become 0.
template <class T, class Unit>
void unit_rows(Matrix<const T> points, Matrix<Unit> units, const Team& team) {
  const Team workers = team.for_work(32.0 * static_cast<double>(points.rows * points.cols));
  const Index step = workers.even_step(points.rows, 4096);
  workers.parallel_for_ranges(points.rows, step, [&](Index begin, Index end, int) {
    for (Index row = begin; row < end; ++row) {
      double scale = 1;
      double length = row_length(points[row], points.cols, scale);
      // The squares of a shorter row could underflow.
      if (length < 1e-140) length = row_length(points[row], points.cols, scale = 1e170);
      if (length == 0) length = 1;
      Unit* rest = std::transform(points[row], points[row + 1], units[row], [=](T value) {
        return static_cast<Unit>(value * scale / length);
      });
      std::fill(rest, units[row + 1], 0);
    }
  });
}

}  // namespace nearwise
