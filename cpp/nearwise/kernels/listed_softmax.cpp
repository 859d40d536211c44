#include "nearwise/kernels/listed_softmax.hpp"

#include <numeric>

#include "nearwise/kernels/softmax_losses.hpp"

namespace nearwise {
namespace {

// Each worker sums into its own copy of the gradient. Together they take at most about this.
constexpr Index kCopiesBytes = Index{1} << 29;
// An anchor's thresholds begin at one of this many places in a table.
constexpr Index kThresholdStarts = 251;

// They are spread evenly below the resolution, so a smaller slope passes in proportion to its size.
template <class T>
std::vector<T> spread_thresholds(Index count, T resolution) {
  constexpr Index kStep = 155;  // near the golden section of kThresholdStarts
  std::vector<T> thresholds(count + kThresholdStarts);
  for (Index at = 0; at < count + kThresholdStarts; ++at) {
    const auto rank = static_cast<T>(at * kStep % kThresholdStarts);
    thresholds[at] = resolution * (rank + T{0.5}) / kThresholdStarts;
  }
  return thresholds;
}

// `evaluate(anchor, values, offsets, marks, count)` returns an anchor's loss, and replaces each
// value with the derivative in it. An item's mark is its class or its target.
template <class T, class Mark, class Given, class Evaluate>
double listed_loss(const ListedPairs<T>& pairs, const Given* given, Evaluate evaluate,
                   Matrix<T> gradient, const Team& full_team) {
  const simd::Kernels<T>& kernels = simd::kernels<T>();
  const Index n_rows = gradient.rows;
  const Index dim = round_up(gradient.cols, kernels.lanes);
  const Index width = pairs.lists.items.cols;
  const Index count = round_up(width, simd::kMaxLanes);
  const Team team = full_team
                        .for_work(static_cast<double>(pairs.anchors.size * width) *
                                  static_cast<double>(100 + 8 * dim))
                        .at_most(2 + kCopiesBytes / (1 + n_rows * dim * Index{sizeof(T)}));
  const auto for_rows = [&](auto visit) {
    team.parallel_for_ranges(n_rows, 512, [&](Index begin, Index end, int) {
      for (Index row = begin; row < end; ++row) visit(row);
    });
  };

  // A narrow row is copied even if it needs no padding, to lie on fewer cache lines.
  const bool is_copied = dim != gradient.cols || dim < simd::kWideAxes;
  Buffer<T> copy(is_copied ? n_rows * dim : 0);
  const T* rows = is_copied ? copy.data() : pairs.points.data;
  if (is_copied) {
    for_rows([&](Index row) {
      T* end = std::copy_n(pairs.points[row], gradient.cols, &copy[row * dim]);
      std::fill_n(end, dim - gradient.cols, T{0});
    });
  }

  const std::vector<T> thresholds = spread_thresholds(count, pairs.resolution);
  std::vector<Buffer<T>> gradients(team.size());
  // Allocated here, since malloc would keep one in the arena of each thread that ever made it.
  for (int share = is_copied ? 0 : 1; share < team.size(); ++share) {
    gradients[share] = Buffer<T>(n_rows * dim);
  }
  std::vector<double> sums(team.size());
  team.parallel_for(team.size(), [&](Index share, int) {
    T* own = share == 0 && !is_copied ? gradient.data : gradients[share].data();
    std::fill_n(own, n_rows * dim, T{0});
    Buffer<Row> items(count);
    Buffer<T> offsets(count);
    Buffer<T> values(count);
    Buffer<Mark> marks(count);
    double sum = 0;
    const Index end = pairs.anchors.size * (share + 1) / team.size();
    for (Index at = pairs.anchors.size * share / team.size(); at < end; ++at) {
      if (at % 256 == 0) team.check_cancelled();
      const Row anchor = pairs.anchors[at];
      std::fill_n(std::copy_n(pairs.lists.items[at], width, items.data()), count - width, anchor);
      std::fill_n(std::copy_n(pairs.lists.offsets[at], width, offsets.data()), count - width,
                  kInfinity<T>);
      std::copy_n(offsets.data(), count, values.data());
      for (Index slot = 0; slot < count; ++slot) marks[slot] = given[items[slot]];
      kernels.list_distances(rows + anchor * dim, rows, dim, items.data(), count, values.data());
      sum += evaluate(anchor, values.data(), offsets.data(), marks.data(), count);
      const Index kept =
          kernels.round_slopes(values.data(), items.data(), count,
                               &thresholds[anchor % kThresholdStarts], pairs.resolution);
      if (dim <= simd::kWideAxes) {
        kernels.list_gradient(rows, dim, 0, anchor, items.data(), kept, values.data(), own);
      } else {  // a wide row is read sooner from end to end
        kernels.row_gradient(rows + anchor * dim, rows, dim, items.data(), kept, values.data(),
                             own + anchor * dim, own);
      }
    }
    sums[share] = sum;
  });

  for_rows([&](Index row) {
    if (is_copied) std::copy_n(&gradients[0][row * dim], gradient.cols, gradient[row]);
    for (int share = 1; share < team.size(); ++share) {
      const T* part = &gradients[share][row * dim];
      std::transform(part, part + gradient.cols, gradient[row], gradient[row], std::plus<>());
    }
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace

template <class T>
double softmax_lists(const ListedPairs<T>& pairs, const Row* labels, double log_epsilon,
                     double cutoff, Matrix<T> gradient, const Team& team) {
  const SoftmaxLoss<T> loss(labels, log_epsilon, cutoff);
  const auto evaluate = [&](Row anchor, T* values, T*, const Label<T>* classes, Index count) {
    return loss.evaluate(anchor, values, classes, count).value;
  };
  return listed_loss<T, Label<T>>(pairs, labels, evaluate, gradient, team);
}

template <class T>
double regression_lists(const ListedPairs<T>& pairs, const T* targets, double cutoff,
                        Matrix<T> gradient, const Team& team) {
  const auto evaluate = [&](Row anchor, T* values, T* offsets, const T* theirs, Index count) {
    return simd::kernels<T>().listed_vote(values, offsets, theirs, count, targets[anchor],
                                          static_cast<T>(cutoff));
  };
  return listed_loss<T, T>(pairs, targets, evaluate, gradient, team);
}

#define NEARWISE_INSTANTIATE(T)                                                               \
  template double softmax_lists(const ListedPairs<T>&, const Row*, double, double, Matrix<T>, \
                                const Team&);                                                 \
  template double regression_lists(const ListedPairs<T>&, const T*, double, Matrix<T>, const Team&);
NEARWISE_INSTANTIATE(float)
NEARWISE_INSTANTIATE(double)

}  // namespace nearwise
