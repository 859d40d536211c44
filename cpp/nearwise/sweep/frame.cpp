#include "nearwise/sweep/frame.hpp"

#include <cmath>
#include <numeric>

#include "nearwise/linalg/eigen.hpp"
#include "nearwise/linalg/products.hpp"
#include "nearwise/sweep/centre.hpp"

namespace nearwise {
namespace {

constexpr Index kAxesSample = 1024;
constexpr Index kRowsPerTask = 256;

// Rotating a point costs as much as comparing it with 2 × dim others, and finding the axes costs
// dim³. With up to kBoxAxes columns the box test already sees every coordinate.
bool rotation_pays(Index dim, Index n_items, Index n_anchors) {
  return dim > simd::kBoxAxes && dim <= kAxesSample &&
         std::min(n_items, n_anchors) >= std::max<Index>(1024, 16 * dim);
}

double variance_before(Index end, const std::vector<double>& variances) {
  return std::accumulate(variances.begin(), variances.begin() + end, 0.0) /
         std::accumulate(variances.begin(), variances.end(), 0.0);
}

// Chooses where partial distances are checked. A check costs about three coordinates, so a stage
// ends only where the axes so far hold over 40% of the variance and a third of the axes remain.
simd::Stages plan_stages(const std::vector<double>& variances) {
  const auto dim = static_cast<Index>(variances.size());
  simd::Stages stages{};
  for (const Index end : {8, 16, 32, 48, 64, 128, 256}) {
    if (3 * end > 2 * dim) break;
    if (variance_before(end, variances) > 0.4) stages.ends[stages.count++] = end;
  }
  stages.ends[stages.count++] = dim;
  return stages;
}

}  // namespace

template <class T>
Frame<T>::Frame(Matrix<const T> points, Selection items, Index n_anchors, const Team& team)
    : dim_(points.cols), centre_(sampled_median(points, items)), stages_{1, {dim_}} {
  if (rotation_pays(dim_, items.size, n_anchors)) find_axes(points, items, team);

  const auto dim = static_cast<double>(dim_);
  const double rotation_error = axes_.empty() ? 0 : 8 * dim * std::sqrt(dim);
  relative_error_ = static_cast<T>((dim + 16) * std::numeric_limits<T>::epsilon() +
                                   rotation_error * std::numeric_limits<double>::epsilon());
}

template <class T>
void Frame<T>::centre_row(const T* row, double* centred) const {
  for (Index axis = 0; axis < dim_; ++axis) centred[axis] = double{row[axis]} - centre_[axis];
}

template <class T>
void Frame<T>::find_axes(Matrix<const T> points, Selection items, const Team& team) {
  Buffer<double> sample(kAxesSample * dim_);
  for (Index at = 0; at < kAxesSample; ++at) {
    centre_row(points[items[at * items.size / kAxesSample]], &sample[at * dim_]);
  }
  const auto rows = strided<const double>({sample.data(), kAxesSample, dim_});
  std::vector<double> scatter(dim_ * dim_);
  matmul(transposed(rows), rows, {scatter.data(), dim_, dim_}, team);
  if (!std::isfinite(std::accumulate(scatter.begin(), scatter.end(), 0.0))) return;

  std::vector<double> variances(dim_);
  axes_.resize(dim_ * dim_);
  descending_eigh({scatter.data(), dim_, dim_}, variances.data(), {axes_.data(), dim_, dim_}, team);
  stages_ = plan_stages(variances);
  leading_variance_ = variance_before(dim_ / 8, variances);
}

template <class T>
Buffer<T> Frame<T>::transform(Matrix<const T> points, Selection selection, const Team& team) const {
  Buffer<T> transformed(selection.size * dim_);
  const Team workers = team.for_work(32.0 * static_cast<double>(transformed.size()));
  std::vector<Buffer<double>> scratch(workers.size());

  workers.parallel_for_ranges(
      selection.size, kRowsPerTask, [&](Index begin, Index end, int worker) {
        const Index values = (end - begin) * dim_;
        scratch[worker].reserve(2 * values);
        Matrix<double> rows{scratch[worker].data(), end - begin, dim_};
        for (Index at = begin; at < end; ++at) centre_row(points[selection[at]], rows[at - begin]);
        if (!axes_.empty()) {
          const Matrix<double> rotated{rows.data + values, rows.rows, dim_};
          project<double>(rows, {axes_.data(), dim_, dim_}, rotated, Team());
          rows = rotated;
        }
        check_coordinates(rows.data, values, largest_coordinate<T>(dim_));
        std::copy_n(rows.data, values, &transformed[begin * dim_]);
      });
  return transformed;
}

template <class T>
void Frame<T>::rotate_back(Matrix<T> vectors, const Team& team) const {
  if (axes_.empty()) return;
  const std::vector<T> axes(axes_.begin(), axes_.end());
  team.parallel_for_ranges(vectors.rows, kRowsPerTask, [&](Index begin, Index end, int) {
    const std::vector<T> rows(vectors[begin], vectors[end]);
    matmul(strided<const T>({rows.data(), end - begin, dim_}),
           strided<const T>({axes.data(), dim_, dim_}), vectors.slice(begin, end), Team());
  });
}

template class Frame<float>;
template class Frame<double>;

}  // namespace nearwise
