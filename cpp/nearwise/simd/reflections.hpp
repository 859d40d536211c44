// The inner loop of Householder's reduction to tridiagonal form.
#pragma once

#include "nearwise/simd/vector.hpp"

namespace nearwise::simd {
namespace {

template <int Rows>
void reflect_strip(const Reflections& step, double* rows, Index stride, Index first) {
  constexpr Index lanes = kLanes<double>;
  const double* const last_v = step.last_v;
  const double* const last_w = step.last_w;
  const double* const v = step.v;
  double* const product = step.product;
  // Copied, since a store to the matrix might change them for all that the compiler knows.
  double own[Rows][3];
  Vector<double> dots[Rows] = {};
  NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
    own[row][0] = last_v[first + row];
    own[row][1] = last_w[first + row];
    own[row][2] = v[first + row];
  }
  Index col = 0;
  for (; col + lanes <= first; col += lanes) {
    const Vector<double> shared[3] = {load(last_w + col), load(last_v + col), load(v + col)};
    Vector<double> sum = load(product + col);
    NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
      double* at = rows + row * stride + col;
      const Vector<double> entries = load(at) - own[row][0] * shared[0] - own[row][1] * shared[1];
      store(at, entries);
      dots[row] += entries * shared[2];
      sum += own[row][2] * entries;
    }
    store(product + col, sum);
  }
  NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
    double dot = sum<double>(dots[row]);
    double* entries = rows + row * stride;
    for (Index rest = col; rest <= first + row; ++rest) {
      entries[rest] -= own[row][0] * last_w[rest] + own[row][1] * last_v[rest];
      dot += entries[rest] * v[rest];
      if (rest < first + row) product[rest] += own[row][2] * entries[rest];
    }
    product[first + row] += dot;
  }
}

void reflect_rows(const Reflections& step, double* matrix, Index stride, Index begin, Index end) {
  for (; begin + 2 <= end; begin += 2)
    reflect_strip<2>(step, matrix + begin * stride, stride, begin);
  if (begin < end) reflect_strip<1>(step, matrix + begin * stride, stride, begin);
}

}  // namespace
}  // namespace nearwise::simd
