// The kernels of the learners from tuples against plain loops, on sizes that fill no vector or
// tile.
#include <random>
#include <vector>

#include "check.hpp"
#include "nearwise/kernels/affinity.hpp"
#include "nearwise/kernels/comparisons.hpp"
#include "nearwise/kernels/graphical_lasso.hpp"
#include "nearwise/kernels/quadratic.hpp"

namespace nearwise::testing {
namespace {

template <class T>
std::vector<T> uniform(Index count) {
  std::mt19937 random(count);
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(random() % 2001) / 1000 - 1;
  return values;
}

// Σ weight × form is the inner product of the matrix with the scatter.
void test_forms_and_scatter() {
  constexpr Index kRows = 803;
  constexpr Index kDim = 53;
  const auto rows = uniform<double>(kRows * kDim);
  const auto matrix = uniform<double>(kDim * kDim);
  const auto weights = uniform<double>(kRows);
  std::vector<double> forms(kRows);
  std::vector<double> scatter(kDim * kDim);
  quadratic_forms({rows.data(), kRows, kDim}, {matrix.data(), kDim, kDim}, forms.data(), Team(2));
  weighted_scatter({rows.data(), kRows, kDim}, weights.data(), {scatter.data(), kDim, kDim},
                   Team(2));
  double by_rows = 0;
  double by_entries = 0;
  double first = 0;
  for (Index row = 0; row < kRows; ++row) by_rows += weights[row] * forms[row];
  for (Index at = 0; at < kDim * kDim; ++at) {
    by_entries += matrix[at] * scatter[at];
    first += rows[at / kDim] * matrix[at] * rows[at % kDim];
  }
  CHECK(close(by_rows, by_entries, 1e-11));
  CHECK(close(forms[0], first, 1e-12));
}

template <class T>
void test_affinities(double tolerance) {
  constexpr Index kRows = 403;
  constexpr Index kDim = 3;
  const std::vector<std::int64_t> bounds{0, 1, 6, kRows};
  const auto values = uniform<T>(kRows * kDim);
  const Matrix<const T> points{values.data(), kRows, kDim};
  const std::vector<T> scales(kRows, 2);
  std::vector<double> degrees(kRows);
  std::vector<T> later(kRows * kDim);
  affinity_sums<T>(points, bounds.data(), 3, scales.data(), degrees.data(),
                   {later.data(), kRows, kDim}, Team(2));
  for (Index row = bounds[2]; row < kRows; row += 9) {
    double degree = -1;
    double first_axis = 0;
    for (Index other = bounds[2]; other < kRows; ++other) {
      double distance = 0;
      for (Index axis = 0; axis < kDim; ++axis) {
        distance += std::pow(points[row][axis] - points[other][axis], 2);
      }
      degree += std::exp(-4 * distance);
      if (other > row) first_axis += std::exp(-4 * distance) * points[other][0];
    }
    CHECK(close(degrees[row], degree, tolerance));
    CHECK(close(later[row * kDim], first_axis, tolerance));
  }
  CHECK(degrees[0] == 0);
}

// With two features, the penalty is simply taken off their covariance.
void test_graphical_lasso() {
  const std::vector<double> covariance{1, 0.8, 0.8, 1};
  const std::vector<double> penalties{0, 0.3, 0.3, 0};
  std::vector<double> precision{1, 0, 0, 1};
  std::vector<double> dual(4);
  for (int pass = 0; pass < 30; ++pass) {
    graphical_lasso_pass({covariance.data(), 2, 2}, {penalties.data(), 2, 2},
                         {precision.data(), 2, 2}, {dual.data(), 2, 2}, Team());
  }
  CHECK(close(precision[0], 1 / 0.75, 1e-12));
  CHECK(close(precision[1], -0.5 / 0.75, 1e-12));
}

void test_hinge() {
  const std::vector<double> distances{1, 2, 5};
  const std::vector<Row> near{0, 0, 2};
  const std::vector<Row> far{1, 2, 1};
  const std::vector<double> weights{1, 1, 2};
  std::vector<double> slopes(3);
  const HingeSums sums = comparison_hinge(
      distances.data(), {near.data(), far.data(), weights.data(), 3}, 1, slopes.data());
  CHECK(sums.exact == 8 && sums.smoothed == 8.25);
  CHECK((slopes == std::vector<double>{0.5, -2.5, 2}));
}

}  // namespace

void test_differences() {
  test_forms_and_scatter();
  test_affinities<float>(1e-5);
  test_affinities<double>(1e-12);
  test_graphical_lasso();
  test_hinge();
}

}  // namespace nearwise::testing
