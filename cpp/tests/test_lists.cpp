// Sampled lists of neighbours against a plain sort, and their losses against the sweeps.
#include <algorithm>
#include <random>

#include "check.hpp"
#include "nearwise/kernels/listed_softmax.hpp"
#include "nearwise/kernels/regression.hpp"
#include "nearwise/kernels/softmax.hpp"

namespace nearwise::testing {
namespace {

template <class T>
struct Sample {
  Sample(Index n_rows, Index dim, Index n_anchors, Index list_size)
      : n(n_rows),
        size(list_size),
        values(n * dim),
        noise(2 * n),
        labels(n),
        items(n_anchors * 2 * size),
        offsets(items.size()),
        points{values.data(), n, dim},
        anchors{nullptr, n_anchors} {
    std::mt19937 random(static_cast<unsigned>(n));
    // Multiples of a power of two, so that the keys are exact.
    for (T& value : values) value = static_cast<T>(random() % 8) / 8;
    for (T& value : noise) value = static_cast<T>(random() % 4096) / 1024;
    for (Row& label : labels) label = static_cast<Row>(random() % 3);
    sample_neighbors<T>(
        points, labels.data(), anchors, {{size, size}, noise.data(), 1},
        {{items.data(), n_anchors, 2 * size}, {offsets.data(), n_anchors, 2 * size}}, Team(3));
  }

  T key(Index i, Index j) const {
    T sum = -noise[i + j];
    for (Index axis = 0; axis < points.cols; ++axis) {
      sum += (points[i][axis] - points[j][axis]) * (points[i][axis] - points[j][axis]);
    }
    return sum;
  }

  Index n;
  Index size;
  std::vector<T> values;
  std::vector<T> noise;
  std::vector<Row> labels;
  std::vector<Row> items;
  std::vector<T> offsets;
  Matrix<const T> points;
  Selection anchors;
};

template <class T>
void check_least_keys(const Sample<T>& sample) {
  bool are_least = true;
  for (Index i = 0; i < sample.anchors.size; ++i) {
    std::vector<T> all[2];
    std::vector<T> listed[2];
    for (Index j = 0; j < sample.n; ++j) {
      if (j != i) all[sample.labels[j] == sample.labels[i]].push_back(sample.key(i, j));
    }
    for (Index slot = 0; slot < 2 * sample.size; ++slot) {
      const Row j = sample.items[i * 2 * sample.size + slot];
      if (j != i) listed[sample.labels[j] == sample.labels[i]].push_back(sample.key(i, j));
    }
    for (const int kind : {0, 1}) {
      std::sort(all[kind].begin(), all[kind].end());
      std::sort(listed[kind].begin(), listed[kind].end());
      all[kind].resize(std::min<std::size_t>(all[kind].size(), sample.size));
      are_least &= all[kind] == listed[kind];
    }
  }
  CHECK(are_least);
}

// The lists are so long that they hold every row.
template <class T>
void check_losses(Index n, Index dim) {
  const Sample<T> sample(n, dim, n, n);
  const ListedPairs<T> pairs{sample.points,
                             sample.anchors,
                             {{sample.items.data(), n, 2 * n}, {sample.offsets.data(), n, 2 * n}},
                             0};
  std::vector<T> found(n * dim);
  std::vector<T> wanted(n * dim);
  const Matrix<T> ours{found.data(), n, dim};
  const Matrix<T> theirs{wanted.data(), n, dim};
  const auto agree = [&](double value, double expected) {
    const double tolerance = sizeof(T) == 4 ? 1e-3 : 1e-10;
    return close(value, expected, tolerance) &&
           std::equal(found.begin(), found.end(), wanted.begin(),
                      [&](T a, T b) { return close(a, b, tolerance); });
  };
  const Team team(2);
  const Row* labels = sample.labels.data();
  const Pairing<T> pairing{sample.points, labels, sample.anchors, sample.anchors};
  CHECK(agree(softmax_lists(pairs, labels, 1e-10, 37, ours, team),
              softmax_sweep(pairing, 1e-10, 37, theirs, team)));
  const T* targets = sample.noise.data();
  CHECK(agree(regression_lists(pairs, targets, 37, ours, team),
              regression_sweep(sample.points, targets, sample.anchors, 37, theirs, team)));
}

template <class T>
void check_sizes() {
  check_least_keys(Sample<T>(2, 1, 2, 3));
  check_least_keys(Sample<T>(601, 7, 601, 5));
  check_least_keys(Sample<T>(401, 19, 197, 16));
  check_losses<T>(37, 5);
  check_losses<T>(41, 80);
}

}  // namespace

void test_lists() {
  check_sizes<float>();
  check_sizes<double>();
}

}  // namespace nearwise::testing
