#include "nearwise/kernels/scatter.hpp"

#include <cmath>

#include "nearwise/support/blas.hpp"

namespace nearwise {
namespace {

// Rows that go to BLAS at once: enough to repay its packing, few enough to stay in cache.
constexpr Index kBlockRows = 256;
constexpr Index kBlocksPerTask = 8;
// A limit on the total size of the workers' matrices, which reduces the team on wide data.
constexpr Index kScratchBytes = Index{1} << 30;

void add_scaled(const std::vector<double>& from, double factor, std::vector<double>& to) {
  for (std::size_t at = 0; at < from.size(); ++at) to[at] += factor * from[at];
}

// Buffers rows until there are enough for one call to BLAS.
class ScatterQueue {
 public:
  ScatterQueue(Index dim, std::vector<double>& scatter)
      : dim_(dim), rows_(kBlockRows * dim), scatter_(scatter) {}

  double* next_row() {
    if (waiting_ == kBlockRows) flush();
    return &rows_[dim_ * waiting_++];
  }

  void flush() {
    if (waiting_ > 0) add_scatter({rows_.data(), waiting_, dim_}, {scatter_.data(), dim_, dim_});
    waiting_ = 0;
  }

 private:
  Index dim_;
  Buffer<double> rows_;
  std::vector<double>& scatter_;
  Index waiting_ = 0;
};

class Accumulator {
 public:
  explicit Accumulator(Index dim)
      : sums_(dim), pending_(dim * dim), residuals_(dim, pending_), means_(dim, sums_.between) {}

  // `mean` is measured from the origin.
  void add_mean(const double* mean, double count) {
    const double root = std::sqrt(count);
    double* row = means_.next_row();
    for (Index axis = 0; axis < sums_.dim; ++axis) {
      row[axis] = root * mean[axis];
      sums_.total[axis] += count * mean[axis];
    }
    sums_.count += count;
  }

  // Groups of one size share a factor, so their residuals need one product for both sums.
  double* next_residual(Index group_size) {
    if (group_size != pending_size_) flush_pending();
    pending_size_ = group_size;
    return residuals_.next_row();
  }

  const GroupSums& finish() {
    flush_pending();
    means_.flush();
    return sums_;
  }

 private:
  void flush_pending() {
    if (pending_size_ == 0) return;
    residuals_.flush();
    const auto size = static_cast<double>(pending_size_);
    add_scaled(pending_, 1, sums_.within);
    add_scaled(pending_, size / (size - 1), sums_.unbiased);
    std::fill(pending_.begin(), pending_.end(), 0.0);
    pending_size_ = 0;
  }

  GroupSums sums_;
  std::vector<double> pending_;
  Index pending_size_ = 0;
  ScatterQueue residuals_;
  ScatterQueue means_;
};

void mirror(std::vector<double>& matrix, Index dim) {
  for (Index row = 0; row < dim; ++row) {
    for (Index col = 0; col < row; ++col) matrix[row * dim + col] = matrix[col * dim + row];
  }
}

// Runs add(accumulator, begin, end) on statically scheduled ranges of rows, and merges the results.
template <class Add>
GroupSums accumulate(Index count, Index dim, const Team& full_team, Add add) {
  const Team team =
      full_team.for_work(static_cast<double>(count) * static_cast<double>(dim * (dim + 32)))
          .at_most(kMaxBlasCallers)
          .at_most(kScratchBytes / (4 * dim * dim * Index{sizeof(double)}));
  const Index step =
      std::clamp<Index>(ceil_div(count, team.size()), 1, kBlockRows * kBlocksPerTask);
  std::vector<std::unique_ptr<Accumulator>> accumulators(team.size());
  team.parallel_for_static(ceil_div(count, step), [&](Index task, int worker) {
    if (!accumulators[worker]) accumulators[worker] = std::make_unique<Accumulator>(dim);
    add(*accumulators[worker], task * step, std::min(count, (task + 1) * step));
  });

  GroupSums sums(dim);
  for (const auto& accumulator : accumulators) {
    if (accumulator) sums.add(accumulator->finish());
  }
  for (auto* matrix : {&sums.between, &sums.within, &sums.unbiased}) mirror(*matrix, dim);
  return sums;
}

template <class T>
void sum_rows(Matrix<const T> points, const Row* members, Index count, const double* origin,
              double* sum) {
  std::fill_n(sum, points.cols, 0.0);
  for (Index at = 0; at < count; ++at) {
    const T* point = points[members[at]];
    for (Index axis = 0; axis < points.cols; ++axis) sum[axis] += point[axis] - origin[axis];
  }
}

// The sums of the groups listed in `large`, which several workers share.
template <class T>
std::vector<std::vector<double>> sum_large_groups(Matrix<const T> points, const Row* members,
                                                  const std::int64_t* bounds,
                                                  const std::vector<Index>& large,
                                                  const double* origin, const Team& team) {
  struct Piece {
    std::size_t group;
    Index begin;
    Index end;
    std::vector<double> sum;
  };
  std::vector<Piece> pieces;
  for (std::size_t at = 0; at < large.size(); ++at) {
    const Index end = bounds[large[at] + 1];
    for (Index begin = bounds[large[at]]; begin < end; begin += kBlockRows * kBlocksPerTask) {
      pieces.push_back({at, begin, std::min(end, begin + kBlockRows * kBlocksPerTask), {}});
    }
  }
  const auto n_pieces = static_cast<Index>(pieces.size());
  team.for_work(4.0 * kBlockRows * static_cast<double>(n_pieces * points.cols))
      .parallel_for(n_pieces, [&](Index at, int) {
        Piece& piece = pieces[at];
        piece.sum.resize(points.cols);
        sum_rows(points, members + piece.begin, piece.end - piece.begin, origin, piece.sum.data());
      });

  std::vector<std::vector<double>> sums(large.size(), std::vector<double>(points.cols));
  for (const Piece& piece : pieces) add_scaled(piece.sum, 1, sums[piece.group]);
  return sums;
}

}  // namespace

GroupSums::GroupSums(Index n_axes)
    : dim(n_axes), total(dim), between(dim * dim), within(dim * dim), unbiased(dim * dim) {}

void GroupSums::add(const GroupSums& other) {
  count += other.count;
  add_scaled(other.total, 1, total);
  add_scaled(other.between, 1, between);
  add_scaled(other.within, 1, within);
  add_scaled(other.unbiased, 1, unbiased);
}

template <class T>
GroupSums group_sums(Matrix<const T> points, const Row* members, const std::int64_t* bounds,
                     Index n_groups, const double* origin, const Team& team) {
  const Index dim = points.cols;
  std::vector<Index> large;
  for (Index group = 0; group < n_groups; ++group) {
    if (bounds[group + 1] - bounds[group] > kBlockRows) large.push_back(group);
  }
  const auto large_sums = sum_large_groups(points, members, bounds, large, origin, team);

  // A task is a range of members. A group that straddles two is centred the same way by both,
  // and its mean is counted by the first.
  return accumulate(bounds[n_groups], dim, team, [&](Accumulator& sums, Index begin, Index end) {
    std::vector<double> mean(dim);
    Index group = std::upper_bound(bounds, bounds + n_groups, begin) - bounds - 1;
    for (; group < n_groups && bounds[group] < end; ++group) {
      const Index first = bounds[group];
      const Index size = bounds[group + 1] - first;
      if (size > kBlockRows) {
        mean = large_sums[std::lower_bound(large.begin(), large.end(), group) - large.begin()];
      } else {
        sum_rows(points, members + first, size, origin, mean.data());
      }
      const double inverse_size = 1 / static_cast<double>(size);
      for (double& value : mean) value *= inverse_size;
      if (first >= begin) sums.add_mean(mean.data(), static_cast<double>(size));
      if (size == 1) continue;

      for (Index at = std::max(first, begin); at < std::min(first + size, end); ++at) {
        const T* point = points[members[at]];
        double* residual = sums.next_residual(size);
        for (Index axis = 0; axis < dim; ++axis) {
          residual[axis] = (point[axis] - origin[axis]) - mean[axis];
        }
      }
    }
  });
}

template <class T>
GroupSums pair_sums(Matrix<const T> first, Matrix<const T> second, const double* weights,
                    const double* origin, const Team& team) {
  const Index dim = first.cols;
  return accumulate(first.rows, dim, team, [&](Accumulator& sums, Index begin, Index end) {
    std::vector<double> mean(dim);
    for (Index pair = begin; pair < end; ++pair) {
      if (weights[pair] == 0) continue;
      const T* a = first[pair];
      const T* b = second[pair];
      // The two residuals are opposite, so one row stands for both.
      const double scale = std::sqrt(weights[pair] / 2);
      double* residual = sums.next_residual(2);
      for (Index axis = 0; axis < dim; ++axis) {
        residual[axis] = scale * (double{a[axis]} - b[axis]);
        mean[axis] = ((a[axis] - origin[axis]) + (b[axis] - origin[axis])) / 2;
      }
      sums.add_mean(mean.data(), 2 * weights[pair]);
    }
  });
}

#define NEARWISE_INSTANTIATE(T)                                                                \
  template GroupSums group_sums(Matrix<const T>, const Row*, const std::int64_t*, Index,       \
                                const double*, const Team&);                                   \
  template GroupSums pair_sums(Matrix<const T>, Matrix<const T>, const double*, const double*, \
                               const Team&);
NEARWISE_INSTANTIATE(float)
NEARWISE_INSTANTIATE(double)

}  // namespace nearwise
