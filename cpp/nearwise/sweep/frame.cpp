#include "nearwise/sweep/frame.hpp"

#include <cmath>
#include <numeric>
#include <stdexcept>

#include "nearwise/support/blas.hpp"

namespace nearwise {
namespace {

constexpr Index kMedianSample = 31;
constexpr Index kAxesSample = 1024;
constexpr Index kRowsPerTask = 256;

// Rotating a point costs as much as comparing it with 2 × dim others, and finding the axes costs
// dim³. With up to kBoxAxes columns the box test already sees every coordinate.
bool rotation_pays(Index dim, Index n_items, Index n_anchors) {
  return dim > simd::kBoxAxes && dim <= kAxesSample &&
         std::min(n_items, n_anchors) >= std::max<Index>(1024, 16 * dim);
}

// Chooses where partial distances are checked. A check costs about three coordinates, so a stage
// ends only where the axes so far hold over 40% of the variance and a third of the axes remain.
simd::Stages plan_stages(const std::vector<double>& variances) {
  const auto dim = static_cast<Index>(variances.size());
  const double total = std::accumulate(variances.begin(), variances.end(), 0.0);
  simd::Stages stages{};
  for (const Index end : {8, 16, 32, 48, 64, 128, 256}) {
    if (3 * end > 2 * dim) break;
    const double fraction =
        std::accumulate(variances.begin(), variances.begin() + end, 0.0) / total;
    if (fraction > 0.4) stages.ends[stages.count++] = end;
  }
  stages.ends[stages.count++] = dim;
  return stages;
}

}  // namespace

template <class T>
Frame<T>::Frame(Matrix<const T> points, Selection items, Index n_anchors)
    : dim_(points.cols), centre_(dim_), stages_{1, {dim_}} {
  // The centre is a median of a sample, because one outlier can move a mean far from every point.
  std::vector<T> sample(std::min(items.size, kMedianSample));
  const auto size = static_cast<Index>(sample.size());
  for (Index axis = 0; size > 0 && axis < dim_; ++axis) {
    for (Index at = 0; at < size; ++at) {
      const T value = points[items[at * items.size / size]][axis];
      sample[at] = std::isfinite(value) ? value : 0;
    }
    std::nth_element(sample.begin(), sample.begin() + size / 2, sample.end());
    centre_[axis] = sample[size / 2];
  }
  if (rotation_pays(dim_, items.size, n_anchors)) find_axes(points, items);

  const auto dim = static_cast<double>(dim_);
  const double rotation_error = axes_.empty() ? 0 : 8 * dim * std::sqrt(dim);
  relative_error_ = static_cast<T>((dim + 16) * std::numeric_limits<T>::epsilon() +
                                   rotation_error * std::numeric_limits<double>::epsilon());
}

template <class T>
void Frame<T>::centre_row(const T* row, double* centred) const {
  for (Index axis = 0; axis < dim_; ++axis) centred[axis] = row[axis] - centre_[axis];
}

template <class T>
void Frame<T>::find_axes(Matrix<const T> points, Selection items) {
  Buffer<double> sample(kAxesSample * dim_);
  for (Index at = 0; at < kAxesSample; ++at) {
    centre_row(points[items[at * items.size / kAxesSample]], &sample[at * dim_]);
  }
  std::vector<double> scatter(dim_ * dim_);
  std::vector<double> variances(dim_);
  add_scatter({sample.data(), kAxesSample, dim_}, {scatter.data(), dim_, dim_});
  if (!std::isfinite(std::accumulate(scatter.begin(), scatter.end(), 0.0))) return;
  if (!diagonalize({scatter.data(), dim_, dim_}, variances.data())) return;

  for (Index axis = dim_ - 1; axis >= 0; --axis) {
    axes_.insert(axes_.end(), scatter.begin() + axis * dim_, scatter.begin() + (axis + 1) * dim_);
  }
  std::reverse(variances.begin(), variances.end());
  stages_ = plan_stages(variances);
}

template <class T>
Buffer<T> Frame<T>::transform(Matrix<const T> points, Selection selection, const Team& team) const {
  const double largest = std::sqrt(std::numeric_limits<T>::max() / static_cast<double>(16 * dim_));
  Buffer<T> transformed(selection.size * dim_);
  const Team workers =
      team.for_work(32.0 * static_cast<double>(transformed.size())).at_most(kMaxBlasCallers);
  std::vector<Buffer<double>> scratch(workers.size());

  workers.parallel_for_ranges(
      selection.size, kRowsPerTask, [&](Index begin, Index end, int worker) {
        const Index values = (end - begin) * dim_;
        scratch[worker].reserve(2 * values);
        Matrix<double> rows{scratch[worker].data(), end - begin, dim_};
        for (Index at = begin; at < end; ++at) centre_row(points[selection[at]], rows[at - begin]);
        if (!axes_.empty()) {
          const Matrix<double> rotated{rows.data + values, rows.rows, dim_};
          gemm<double>(rows, Op::kAsIs, {axes_.data(), dim_, dim_}, Op::kTransposed, rotated);
          rows = rotated;
        }
        if (!std::all_of(rows.data, rows.data + values,
                         [&](double value) { return std::abs(value) < largest; })) {
          throw std::overflow_error(
              "the points are so far apart that their squared distances overflow; rescale them");
        }
        std::copy_n(rows.data, values, &transformed[begin * dim_]);
      });
  return transformed;
}

template <class T>
void Frame<T>::rotate_back(Matrix<T> vectors, const Team& team) const {
  if (axes_.empty()) return;
  const std::vector<T> axes(axes_.begin(), axes_.end());
  const Team workers = team.at_most(kMaxBlasCallers);
  workers.parallel_for_ranges(vectors.rows, kRowsPerTask, [&](Index begin, Index end, int) {
    const std::vector<T> rows(vectors[begin], vectors[end]);
    gemm<T>({rows.data(), end - begin, dim_}, Op::kAsIs, {axes.data(), dim_, dim_}, Op::kAsIs,
            vectors.slice(begin, end));
  });
}

template class Frame<float>;
template class Frame<double>;

}  // namespace nearwise
