#include "nearwise/kernels/batch_softmax.hpp"

#include <numeric>

#include "nearwise/kernels/softmax_losses.hpp"
#include "nearwise/simd/multiply.hpp"

namespace nearwise {
namespace {

// A candidate that is this much farther than the nearest has a share below float64's precision.
constexpr double kCutoff = 37;
// The weights of so many anchors stay in the L2 cache between the products.
constexpr Index kBlockRows = 96;

template <class To, class From>
Buffer<To> padded(const From* values, Index size, To filler) {
  Buffer<To> result(round_up(size, simd::kMaxLanes), filler);
  if (values != nullptr) std::copy_n(values, size, result.data());
  return result;
}

// About their mean, so that their dot products lose few digits.
template <class T>
Buffer<T> centred(Matrix<const T> points) {
  std::vector<T> mean(points.cols);
  for (Index row = 0; row < points.rows; ++row) {
    std::transform(mean.begin(), mean.end(), points[row], mean.begin(), std::plus<>());
  }
  for (T& sum : mean) sum /= static_cast<T>(points.rows);
  Buffer<T> result(points.rows * points.cols);
  for (Index row = 0; row < points.rows; ++row) {
    std::transform(points[row], points[row + 1], mean.begin(), &result[row * points.cols],
                   std::minus<>());
  }
  return result;
}

}  // namespace

template <class T>
double batch_softmax(const Batch<T>& batch, double log_epsilon, Matrix<T> gradient) {
  const simd::Kernels<T>& kernels = simd::kernels<T>();
  const Index n_rows = batch.points.rows;
  const Index dim = batch.points.cols;
  const Index first = batch.first_candidate;
  const Index size = n_rows - first;
  const Index count = round_up(size, simd::kMaxLanes);
  const bool has_classes = batch.labels != nullptr;

  const Buffer<T> coordinates = centred(batch.points);
  const Matrix<const T> points{coordinates.data(), n_rows, dim};
  const Strided<const T> candidates = strided(points.slice(first, n_rows));
  Buffer<T> norms(first + count, kInfinity<T>);
  const std::vector<T> origin(dim);
  kernels.row_distances(origin.data(), points.data, dim, listed({nullptr, n_rows}).data(), n_rows,
                        norms.data());
  const auto groups = padded<Label<T>>(batch.groups + first, size, -1);
  const auto labels = padded<Label<T>>(has_classes ? batch.labels + first : nullptr, size, -1);
  const auto targets = padded<T>(has_classes ? nullptr : batch.targets + first, size, 0);
  const SoftmaxLoss<T> of_classes(batch.labels, log_epsilon, kCutoff);
  const RegressionLoss<T> of_targets(batch.targets, kCutoff);

  // An odd number of cache lines, so that the rows fall in different cache sets.
  const Index stride = round_up(size, 32) + 16;
  Buffer<T> scores(kBlockRows * stride);
  Buffer<T> distances(count);
  Buffer<T> totals(first + count, 0);  // of the weights of each row's pairs
  std::fill_n(gradient.data, gradient.rows * gradient.cols, T{0});
  double loss = 0;
  const Index step = Team().even_step(batch.n_anchors, kBlockRows);
  for (Index begin = 0; begin < batch.n_anchors; begin += step) {
    const Index end = std::min(batch.n_anchors, begin + step);
    const Strided<const T> anchors = strided(points.slice(begin, end));
    const Strided<T> weights{scores.data(), end - begin, size, stride, 1};
    multiply(anchors, transposed(candidates), weights);
    for (Row anchor = static_cast<Row>(begin); anchor < end; ++anchor) {
      T* values = &scores[(anchor - begin) * stride];
      std::fill(values + size, values + count, T{0});
      kernels.plain_distances(values, norms[anchor], &norms[first], groups.data(), count,
                              batch.groups[anchor], static_cast<T>(kSmoothing), distances.data());
      loss += has_classes
                  ? -of_classes.evaluate(anchor, values, labels.data(), count).value
                  : of_targets.evaluate_among(anchor, values, labels.data(), targets.data(), count)
                        .value;
      if (gradient.rows == 0) continue;
      const T own = kernels.divide(values, distances.data(), count, &totals[first]);
      totals[anchor] += own;
    }
    if (gradient.rows == 0) continue;
    multiply(constant(weights), candidates, strided(gradient.slice(begin, end)), Update::kAdd);
    multiply(transposed(constant(weights)), anchors, strided(gradient.slice(first, n_rows)),
             Update::kAdd);
  }

  // With w a pair's slope over its distance, a row's gradient is Σ w (row - other).
  const T sign = has_classes ? -1 : 1;
  for (Index row = 0; row < gradient.rows; ++row) {
    for (Index axis = 0; axis < dim; ++axis) {
      gradient[row][axis] = sign * (totals[row] * points[row][axis] - gradient[row][axis]);
    }
  }
  return loss;
}

template double batch_softmax(const Batch<float>&, double, Matrix<float>);
template double batch_softmax(const Batch<double>&, double, Matrix<double>);

}  // namespace nearwise
