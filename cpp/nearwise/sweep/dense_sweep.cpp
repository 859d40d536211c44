#include "nearwise/sweep/dense_sweep.hpp"

#include <numeric>

#include "nearwise/simd/multiply.hpp"
#include "nearwise/sweep/centre.hpp"

namespace nearwise {
namespace {

// More anchors to a block repay packing the candidates better, while their scores fit in this.
constexpr Index kScoresBytes = Index{64} << 20;
constexpr Index kMinBlockRows = 96;
// A task's part of the weights, which it reads twice, then stays in the L2 cache.
constexpr Index kCandidatesPerTask = 384;
constexpr Index kRowsPerTask = 12;

// Rows about a centre, with what the products have summed of their gradient.
template <class T>
struct Rows {
  Rows(Index capacity, Index dim)
      : coordinates(capacity * dim),
        norms(round_up(capacity, simd::kMaxLanes), kInfinity<T>),
        weights(capacity),
        points{coordinates.data(), capacity, dim} {}

  Buffer<T> coordinates;
  Buffer<T> norms;         // squared
  Buffer<double> weights;  // each row's sum
  Matrix<T> points;
};

// The whole team works on one block of anchors at a time, and shares out the candidates. No worker
// then needs its own copy of their gradient.
template <class T>
class DenseSweep {
 public:
  DenseSweep(const Side<T>& anchors, const Side<T>& candidates, Score score, const Team& team)
      : anchor_side_(anchors),
        candidate_side_(candidates),
        score_(score),
        team_(team),
        dim_(anchors.points.cols),
        size_(candidates.rows.size),
        padded_(round_up(size_, simd::kMaxLanes)),
        step_(round_up(team.even_step(size_, kCandidatesPerTask), simd::kMaxLanes)),
        block_rows_(Team().even_step(anchors.rows.size,
                                     std::clamp<Index>(kScoresBytes / (padded_ * Index{sizeof(T)}),
                                                       kMinBlockRows, simd::kMaxDepth))),
        centre_(score == Score::kNegatedDot
                    ? std::vector<T>(dim_)
                    : sampled_median<T>(candidates.points, candidates.rows)),
        origin_(dim_),
        anchors_(block_rows_, dim_),
        candidates_(size_, dim_),
        // An odd number of cache lines, so that the rows fall in different cache sets.
        stride_(round_up(size_, 32) + 16),
        scores_(block_rows_ * stride_),
        candidate_sums_(size_ * dim_),
        workers_(team.size()) {}

  double run(const PairWeights<T>& weigh) {
    team_.parallel_for_ranges(size_, step_, [&](Index begin, Index end, int) {
      for (Index at = begin; at < end; ++at) load(candidate_side_, at, candidates_, at);
    });
    std::vector<double> values(anchor_side_.rows.size);
    for (Index first = 0; first < anchor_side_.rows.size; first += block_rows_) {
      anchors_.points.rows = std::min(block_rows_, anchor_side_.rows.size - first);
      for_anchors([&](Index at, Worker&) { load(anchor_side_, first + at, anchors_, at); });
      multiply_rows();
      for_anchors([&](Index at, Worker& worker) {
        values[first + at] = weigh_row(at, anchor_side_.rows[first + at], weigh, worker);
      });
      multiply_weights(first == 0 ? Update::kSet : Update::kAdd);
      for_anchors(
          [&](Index at, Worker&) { add_anchor_gradient(at, anchor_side_.rows[first + at]); });
    }
    team_.parallel_for_ranges(size_, step_, [&](Index begin, Index end, int) {
      for (Index at = begin; at < end; ++at) {
        add_gradient(candidates_, at, &candidate_sums_[at * dim_],
                     candidate_side_.gradient[candidate_side_.rows[at]]);
      }
    });
    return std::accumulate(values.begin(), values.end(), 0.0);
  }

 private:
  struct Worker {
    Buffer<T> anchor_sums;  // weights × candidates, over this worker's candidates
    Buffer<Row> inexact;
    Buffer<T> distances;
  };

  template <class Visit>
  void for_anchors(Visit visit) {
    team_.parallel_for_ranges(anchors_.points.rows, kRowsPerTask,
                              [&](Index begin, Index end, int worker) {
                                for (Index at = begin; at < end; ++at) visit(at, workers_[worker]);
                              });
  }

  Strided<T> scores() { return {scores_.data(), anchors_.points.rows, size_, stride_, 1}; }

  void load(const Side<T>& side, Index from, Rows<T>& rows, Index to) const {
    const T* point = side.points[side.rows[from]];
    std::transform(point, point + dim_, centre_.begin(), rows.points[to], std::minus<>());
    check_coordinates(rows.points[to], dim_, largest_coordinate<T>(dim_));
    const Row only = 0;
    kernels_.row_distances(origin_.data(), rows.points[to], dim_, &only, 1, &rows.norms[to]);
    rows.weights[to] = 0;
  }

  void multiply_rows() {
    team_.parallel_for_ranges(size_, step_, [&](Index begin, Index end, int) {
      multiply(constant(strided(anchors_.points)),
               constant(transposed(strided(candidates_.points.slice(begin, end)))),
               column_range(scores(), begin, end));
    });
  }

  // From dot products to scores, to the loss, and back to its derivatives in the scores, all while
  // the row is in cache.
  double weigh_row(Index anchor, Row row, const PairWeights<T>& weigh, Worker& worker) {
    T* values = &scores_[anchor * stride_];
    if (score_ == Score::kNegatedDot) {
      std::transform(values, values + size_, values, std::negate<>());
      std::fill(values + size_, values + padded_, kInfinity<T>);
    } else {
      std::fill(values + size_, values + padded_, T{0});
      to_squared_distances(anchor, row, values, worker);
    }
    const double value = weigh(row, values, padded_);
    anchors_.weights[anchor] = kernels_.total(values, padded_);
    return value;
  }

  // Pairs that are near, compared with their norms, are measured again from differences.
  void to_squared_distances(Index anchor, Row row, T* values, Worker& worker) const {
    worker.inexact.reserve(2 * size_);
    worker.distances.reserve(padded_);
    Row* inexact = worker.inexact.data();
    const Index count = kernels_.expand_squares(values, anchors_.norms[anchor],
                                                candidates_.norms.data(), padded_, inexact);
    Row* rows = inexact + size_;
    for (Index at = 0; at < count; ++at) rows[at] = candidate_side_.rows[inexact[at]];
    kernels_.row_distances(anchor_side_.points[row], candidate_side_.points.data, dim_, rows, count,
                           worker.distances.data());
    for (Index at = 0; at < count; ++at) values[inexact[at]] = worker.distances[at];
  }

  void multiply_weights(Update candidates_update) {
    const Index n_anchors = anchors_.points.rows;
    team_.parallel_for_static(ceil_div(size_, step_), [&](Index task, int worker) {
      const Index begin = task * step_;
      const Index end = std::min(size_, begin + step_);
      const Strided<const T> weights = constant(column_range(scores(), begin, end));
      T sums[kCandidatesPerTask] = {};
      for (Index anchor = 0; anchor < n_anchors; ++anchor) {
        std::transform(sums, sums + weights.cols, weights.data + anchor * stride_, sums,
                       std::plus<>());
      }
      for (Index at = begin; at < end; ++at) candidates_.weights[at] += sums[at - begin];

      Buffer<T>& anchor_sums = workers_[worker].anchor_sums;
      anchor_sums.reserve(block_rows_ * dim_);
      multiply(weights, constant(strided(candidates_.points.slice(begin, end))),
               strided(Matrix<T>{anchor_sums.data(), n_anchors, dim_}),
               task == worker ? Update::kSet : Update::kAdd);
      multiply(transposed(weights), constant(strided(anchors_.points)),
               strided(Matrix<T>{&candidate_sums_[begin * dim_], end - begin, dim_}),
               candidates_update);
    });
  }

  void add_anchor_gradient(Index anchor, Row row) {
    T* sum = &workers_[0].anchor_sums[anchor * dim_];
    for (Index other = 1; other < team_.size() && workers_[other].anchor_sums.size() > 0; ++other) {
      std::transform(sum, sum + dim_, &workers_[other].anchor_sums[anchor * dim_], sum,
                     std::plus<>());
    }
    add_gradient(anchors_, anchor, sum, anchor_side_.gradient[row]);
  }

  // With `sum` = Σ w b, the gradient in a of Σ w ‖a - b‖² is 2 (a Σ w - sum), and of -Σ w a·b,
  // -sum.
  void add_gradient(const Rows<T>& rows, Index at, const T* sum, T* gradient) const {
    const bool is_dot = score_ == Score::kNegatedDot;
    const T factor = is_dot ? 1 : 2;
    const T weight = is_dot ? 0 : static_cast<T>(rows.weights[at]);
    for (Index axis = 0; axis < dim_; ++axis) {
      gradient[axis] += factor * (weight * rows.points[at][axis] - sum[axis]);
    }
  }

  const simd::Kernels<T>& kernels_ = simd::kernels<T>();
  const Side<T>& anchor_side_;
  const Side<T>& candidate_side_;
  Score score_;
  Team team_;
  Index dim_;
  Index size_;  // of the candidates
  Index padded_;
  Index step_;
  Index block_rows_;
  std::vector<T> centre_;
  std::vector<T> origin_;
  Rows<T> anchors_;  // one block's
  Rows<T> candidates_;
  Index stride_;
  Buffer<T> scores_;          // [anchor][candidate]: dot products, then scores, then weights
  Buffer<T> candidate_sums_;  // weightsᵀ × anchors
  std::vector<Worker> workers_;
};

}  // namespace

template <class T>
double dense_sweep(const Side<T>& anchors, const Side<T>& candidates, Score score,
                   const PairWeights<T>& weigh, const Team& team) {
  if (anchors.rows.size == 0 || candidates.rows.size == 0) return 0;
  const double block_work = static_cast<double>(std::min(anchors.rows.size, simd::kMaxDepth)) *
                            static_cast<double>(candidates.rows.size * anchors.points.cols);
  return DenseSweep<T>(anchors, candidates, score, team.for_work(block_work)).run(weigh);
}

template double dense_sweep(const Side<float>&, const Side<float>&, Score,
                            const PairWeights<float>&, const Team&);
template double dense_sweep(const Side<double>&, const Side<double>&, Score,
                            const PairWeights<double>&, const Team&);

}  // namespace nearwise
