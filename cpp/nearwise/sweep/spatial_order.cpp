#include "nearwise/sweep/spatial_order.hpp"

#include "nearwise/simd/table.hpp"

namespace nearwise {
namespace {

constexpr Index kVarianceSample = 32;

// Of the axes that the boxes cover, the one along which a sample has the largest variance.
template <class T, class Entry>
Index widest_axis(Matrix<const T> points, const Entry* entries, Index count) {
  const Index axes = std::min<Index>(points.cols, simd::kBoxAxes);
  const Index step = ceil_div(count, kVarianceSample);
  const T* origin = points[entries[0].row];
  double sums[simd::kBoxAxes] = {};
  double variances[simd::kBoxAxes] = {};
  for (Index at = 0; at < count; at += step) {
    for (Index axis = 0; axis < axes; ++axis) {
      const double offset = points[entries[at].row][axis] - origin[axis];
      sums[axis] += offset;
      variances[axis] += offset * offset;
    }
  }
  const auto sampled = static_cast<double>(ceil_div(count, step));
  for (Index axis = 0; axis < axes; ++axis) variances[axis] -= sums[axis] * sums[axis] / sampled;
  return std::max_element(variances, variances + axes) - variances;
}

}  // namespace

template <class T>
Index SpatialOrder<T>::middle(Range range) const {
  const Index first_leaf = range.begin / leaf_size_;
  const Index leaves = ceil_div(range.end, leaf_size_) - first_leaf;
  return leaves < 2 ? range.begin : (first_leaf + leaves / 2) * leaf_size_;
}

template <class T>
void SpatialOrder<T>::split(Matrix<const T> points, Entry* entries, Range range) {
  const Index axis = widest_axis(points, entries + range.begin, range.end - range.begin);
  for (Index at = range.begin; at < range.end; ++at) {
    entries[at].key = points[entries[at].row][axis];
  }
  const Index at = middle(range);
  std::nth_element(entries + range.begin, entries + at, entries + range.end,
                   [](const Entry& a, const Entry& b) { return a.key < b.key; });
  splits_[at / leaf_size_] = {axis, entries[at].key};
}

template <class T>
void SpatialOrder<T>::split_to_leaves(Matrix<const T> points, Entry* entries, Range range) {
  const Index at = middle(range);
  if (at == range.begin) return;
  split(points, entries, range);
  split_to_leaves(points, entries, {range.begin, at});
  split_to_leaves(points, entries, {at, range.end});
}

template <class T>
void SpatialOrder<T>::arrange(Matrix<const T> points, std::vector<Row>& order,
                              const std::vector<Index>& bounds, Index leaf_size, const Team& team) {
  size_ = points.rows;
  leaf_size_ = leaf_size;
  splits_.resize(ceil_div(size_, leaf_size));
  Buffer<Entry> entries(size_);
  for (Index at = 0; at < size_; ++at) entries[at].row = order[at];

  std::vector<Range> ranges;
  for (std::size_t run = 1; run < bounds.size(); ++run) {
    ranges.push_back({bounds[run - 1], bounds[run]});
  }
  // Splits breadth-first until there is a subtree for every worker.
  const Team workers = team.for_work(1000.0 * static_cast<double>(size_));
  const auto is_leaf = [&](Range range) { return middle(range) == range.begin; };
  while (true) {
    ranges.erase(std::remove_if(ranges.begin(), ranges.end(), is_leaf), ranges.end());
    const auto count = static_cast<Index>(ranges.size());
    if (count == 0 || count >= workers.size()) break;
    workers.parallel_for(count, [&](Index at, int) { split(points, entries.data(), ranges[at]); });
    for (Index at = 0; at < count; ++at) {
      ranges.push_back({middle(ranges[at]), ranges[at].end});
      ranges[at].end = ranges.back().begin;
    }
  }
  workers.parallel_for(static_cast<Index>(ranges.size()),
                       [&](Index at, int) { split_to_leaves(points, entries.data(), ranges[at]); });
  for (Index at = 0; at < size_; ++at) order[at] = entries[at].row;
}

template <class T>
Index SpatialOrder<T>::locate(const T* point) const {
  Range range{0, size_};
  for (Index at = middle(range); at != range.begin; at = middle(range)) {
    const Split& split = splits_[at / leaf_size_];
    (point[split.axis] < split.value ? range.end : range.begin) = at;
  }
  return range.begin;
}

template class SpatialOrder<float>;
template class SpatialOrder<double>;

}  // namespace nearwise
