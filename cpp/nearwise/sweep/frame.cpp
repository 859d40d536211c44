#include "nearwise/sweep/frame.hpp"

#include <cmath>
#include <numeric>

#include "nearwise/linalg/eigen.hpp"
#include "nearwise/linalg/products.hpp"
#include "nearwise/sweep/centre.hpp"
#include "nearwise/sweep/stages.hpp"

namespace nearwise {
namespace {

constexpr Index kAxesSample = 1024;
// A search goes through many axes, and a small sample misplaces all but the first few.
constexpr Index kSamplePerAxis = 6;
// Finding more axes takes seconds.
constexpr Index kMaxSearchAxes = 2048;
constexpr Index kTrialSample = 384;
constexpr Index kRowsPerTask = 256;
// With fewer axes, a trial costs more than dropping some of them saves.
constexpr Index kMinTruncatedAxes = 96;
// Rounding error is in proportion to a row's whole norm. A truncated frame therefore keeps this
// share of that norm as its last coordinate, and shrinks the others to make up for it.
constexpr double kNormShare = 1.0 / 32;

// Rotating a point costs as much as comparing it with 2 × dim others, and finding the axes costs
// dim³. With up to kBoxAxes columns the box test already sees every coordinate.
bool rotation_pays(Index dim, Index n_items, Index n_anchors, Axes axes) {
  return dim > simd::kBoxAxes && dim <= (axes == Axes::kAll ? kMaxSearchAxes : kAxesSample) &&
         std::min(n_items, n_anchors) >= std::max<Index>(1024, (axes == Axes::kAll ? 16 : 6) * dim);
}

}  // namespace

template <class T>
Frame<T>::Frame(StoredRows<T> points, Selection items, Index n_anchors, Axes axes, const Team& team)
    : input_dim_(points.cols), centre_(sampled_median(points, items)), stages_{1, {input_dim_}} {
  if (input_dim_ < kMinTruncatedAxes) axes = Axes::kAll;
  if (rotation_pays(input_dim_, items.size, n_anchors, axes)) find_axes(points, items, axes, team);

  const auto size = static_cast<double>(input_dim_);
  const double rotation_error =
      axes_.empty() ? 0 : 8 * size * std::sqrt(size) / (is_truncated() ? kNormShare : 1);
  relative_error_ = static_cast<T>((size + 16) * std::numeric_limits<T>::epsilon() +
                                   rotation_error * std::numeric_limits<double>::epsilon());
}

template <class T>
double Frame<T>::variance_before(Index end) const {
  return variances_.empty() ? 0 : nearwise::variance_before(end, variances_);
}

// Centred rows, one from each of `size` equal stretches, at `phase` of the way along it.
template <class T>
Buffer<double> Frame<T>::sample(StoredRows<T> points, Selection items, Index size, double phase,
                                const Team& team) const {
  Buffer<double> rows(size * input_dim_);
  const auto shift = static_cast<Index>(phase * static_cast<double>(items.size));
  team.for_work(16.0 * static_cast<double>(rows.size()))
      .parallel_for_ranges(size, 64, [&](Index begin, Index end, int) {
        for (Index at = begin; at < end; ++at)
          points.centre_row(items[(at * items.size + shift) / size], centre_.data(),
                            &rows[at * input_dim_]);
      });
  return rows;
}

template <class T>
void Frame<T>::find_axes(StoredRows<T> points, Selection items, Axes axes, const Team& team) {
  const Index size = input_dim_;
  const Index n_sampled = std::max(kAxesSample, axes == Axes::kAll ? kSamplePerAxis * size : 0);
  const Buffer<double> some = sample(points, items, n_sampled, 0, team);
  const auto rows = strided<const double>({some.data(), n_sampled, size});
  std::vector<double> scatter(size * size);
  matmul(transposed(rows), rows, {scatter.data(), size, size}, team);
  if (!std::isfinite(std::reduce(scatter.begin(), scatter.end()))) return;

  variances_.resize(size);
  axes_.resize(size * size);
  descending_eigh({scatter.data(), size, size}, variances_.data(), {axes_.data(), size, size},
                  team);

  Index dim = size;
  if (axes == Axes::kLeading) {
    // Other rows, since the leading axes flatter those that they were fitted to.
    const Buffer<double> others = sample(points, items, kTrialSample, 0.5, team);
    check_coordinates(others.data(), others.size(), largest_coordinate<T>(size));
    Buffer<double> rotated(others.size());
    project<double>({others.data(), kTrialSample, size}, {axes_.data(), size, size},
                    {rotated.data(), kTrialSample, size}, team);
    dim = count_filter_axes({rotated.data(), kTrialSample, size}, team);
  }
  stages_ = plan_stages(variances_, dim);
  if (!is_truncated()) return;
  axes_.resize(dim * size);
  for (double& entry : axes_) entry *= std::sqrt(1 - kNormShare * kNormShare);
}

template <class T>
Buffer<T> Frame<T>::transform(StoredRows<T> points, Selection selection, const Team& team) const {
  Buffer<T> transformed(selection.size * dim());
  const Team workers = team.for_work(32.0 * static_cast<double>(selection.size * input_dim_));
  std::vector<Buffer<double>> scratch(workers.size());

  workers.parallel_for_ranges(
      selection.size, kRowsPerTask, [&](Index begin, Index end, int worker) {
        const Index count = end - begin;
        scratch[worker].reserve(count * (input_dim_ + dim()));
        const Matrix<double> centred{scratch[worker].data(), count, input_dim_};
        const Matrix<double> rows{axes_.empty() ? centred.data : centred[count], count, dim()};
        for (Index at = 0; at < count; ++at)
          points.centre_row(selection[begin + at], centre_.data(), centred[at]);
        if (!axes_.empty())
          project<double>(centred, {axes_.data(), dim(), input_dim_}, rows, Team());
        if (is_truncated()) {
          check_coordinates(centred.data, count * input_dim_, largest_coordinate<T>(input_dim_));
          for (Index at = 0; at < count; ++at) {
            rows[at][dim() - 1] = kNormShare * std::sqrt(std::transform_reduce(
                                                   centred[at], centred[at + 1], centred[at], 0.0));
          }
        }
        check_coordinates(rows.data, count * dim(), largest_coordinate<T>(dim()));
        std::copy_n(rows.data, count * dim(), &transformed[begin * dim()]);
      });
  return transformed;
}

template <class T>
void Frame<T>::rotate_back(Matrix<T> vectors, const Team& team) const {
  if (axes_.empty()) return;
  const Index size = input_dim_;
  const std::vector<T> axes(axes_.begin(), axes_.end());
  team.parallel_for_ranges(vectors.rows, kRowsPerTask, [&](Index begin, Index end, int) {
    const std::vector<T> rows(vectors[begin], vectors[end]);
    matmul(strided<const T>({rows.data(), end - begin, size}),
           strided<const T>({axes.data(), size, size}), vectors.slice(begin, end), Team());
  });
}

template class Frame<float>;
template class Frame<double>;

}  // namespace nearwise
