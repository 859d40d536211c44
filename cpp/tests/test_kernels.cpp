// Each kernel against plain loops. The Python tests go further; these can run under sanitizers
// and emulators.
#include <numeric>
#include <random>

#include "check.hpp"
#include "nearwise/kernels/contrastive.hpp"
#include "nearwise/kernels/energy.hpp"
#include "nearwise/kernels/hinge.hpp"
#include "nearwise/kernels/impostors.hpp"
#include "nearwise/kernels/linkage.hpp"
#include "nearwise/kernels/neighbors.hpp"
#include "nearwise/kernels/regression.hpp"
#include "nearwise/kernels/scatter.hpp"
#include "nearwise/kernels/softmax.hpp"
#include "nearwise/linalg/products.hpp"

namespace nearwise::testing {
namespace {

// Coordinates are multiples of a power of two, so distances are exact and often tied.
template <class T>
struct Problem {
  Problem(Index n_rows, Index n_axes, double step)
      : n(n_rows), dim(n_axes), values(n * dim), labels(n), squares(n * n) {
    std::mt19937 random(static_cast<unsigned>(n));
    for (Row& label : labels) label = static_cast<Row>(random() % 3);
    for (Index at = 0; at < n * dim; ++at) {
      values[at] = static_cast<T>(step * static_cast<double>(random() % (at % dim < 4 ? 32 : 4)));
    }
    for (Index pair = 0; pair < n * n; ++pair) {
      const T* a = points()[pair / n];
      const T* b = points()[pair % n];
      double sum = 0;
      for (Index axis = 0; a < b && axis < dim; ++axis)
        sum += (a[axis] - b[axis]) * (a[axis] - b[axis]);
      squares[pair] = a <= b ? sum : distance(pair % n, pair / n);
    }
  }

  Matrix<const T> points() const { return {values.data(), n, dim}; }
  Pairing<T> pairing() const { return {points(), labels.data(), {nullptr, n}, {nullptr, n}}; }
  double distance(Index i, Index j) const { return squares[i * n + j]; }

  void add_pair_gradient(Index i, Index j, double weight, std::vector<double>& gradient) const {
    for (Index axis = 0; weight != 0 && axis < dim; ++axis) {
      const double term = 2 * weight * (points()[i][axis] - points()[j][axis]);
      gradient[i * dim + axis] += term;
      gradient[j * dim + axis] -= term;
    }
  }

  static constexpr double kTolerance = sizeof(T) == 4 ? 1e-3 : 1e-10;
  Index n;
  Index dim;
  std::vector<T> values;
  std::vector<Row> labels;
  std::vector<double> squares;
};

template <class T>
bool all_close(const std::vector<T>& actual, const std::vector<double>& expected,
               double tolerance) {
  double largest = 1;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  return std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(),
                    [&](T a, double b) { return std::abs(a - b) <= tolerance * largest; });
}

template <class T>
void check_softmax(const Problem<T>& problem, const Team& team) {
  const Index n = problem.n;
  std::vector<double> expected(n * problem.dim);
  std::vector<double> weights(n);
  double expected_value = 0;
  for (Index i = 0; i < n; ++i) {
    double nearest = kInfinity<double>;
    for (Index j = 0; j < n; ++j) {
      if (j != i) nearest = std::min(nearest, problem.distance(i, j));
    }
    double total = 0;
    double own = 0;
    for (Index j = 0; j < n; ++j) {
      weights[j] = j == i ? 0 : std::exp(nearest - problem.distance(i, j));
      total += weights[j];
      own += problem.labels[j] == problem.labels[i] ? weights[j] : 0;
    }
    expected_value += own / total;
    for (Index j = 0; j < n; ++j) {
      const double same = problem.labels[j] == problem.labels[i] ? 1 : 0;
      problem.add_pair_gradient(i, j, weights[j] / total * (own / total - same), expected);
    }
  }
  std::vector<T> gradient(expected.size());
  const double value = softmax_sweep(problem.pairing(), 0, sizeof(T) == 4 ? 16 : 37,
                                     {gradient.data(), n, problem.dim}, team);
  CHECK(close(value, expected_value, problem.kTolerance));
  CHECK(all_close(gradient, expected, problem.kTolerance));
}

template <class T>
void check_hinge(const Problem<T>& problem, const Team& team) {
  const Index n = problem.n;
  std::vector<T> margins(n);
  std::vector<double> expected(n * problem.dim);
  std::vector<double> expected_slopes(n);
  double expected_value = 0;
  for (Index i = 0; i < n; ++i) {
    margins[i] = static_cast<T>(1 + problem.distance(i, (i + 1) % n) / 8);
    for (Index l = 0; l < n; ++l) {
      if (problem.labels[l] == problem.labels[i] || problem.distance(i, l) >= margins[i]) continue;
      expected_value += margins[i] - problem.distance(i, l);
      expected_slopes[i] += 1;
      problem.add_pair_gradient(i, l, -1, expected);
    }
  }

  const auto pairs = find_impostors(problem.pairing(), margins.data(), n, n * n, team);
  CHECK(pairs.has_value());
  if (!pairs) return;
  CHECK(static_cast<double>(pairs->size()) ==
        std::accumulate(expected_slopes.begin(), expected_slopes.end(), 0.0));
  for (const bool listed : {false, true}) {
    std::vector<T> slopes(n);
    std::vector<T> gradient(expected.size());
    const Hinge<T> hinge{{margins.data(), n, 1}, 1, {slopes.data(), n, 1}};
    const Matrix<T> view{gradient.data(), n, problem.dim};
    const double value = listed ? hinge_pairs(*pairs, problem.points(), hinge, n, view, team)
                                : hinge_sweep(problem.pairing(), hinge, view, team);
    CHECK(close(value, expected_value, problem.kTolerance));
    // The rotation rounds the coordinates, which can move a pair that is exactly on its margin.
    if (listed || problem.n < 1024) {
      CHECK(all_close(slopes, expected_slopes, 0));
      CHECK(all_close(gradient, expected, problem.kTolerance));
    }
  }
}

template <class T>
void check_neighbors(const Problem<T>& problem, const Team& team) {
  constexpr Index k = 4;
  const Index n = problem.n;
  std::vector<std::int64_t> nearest(n * k);
  std::vector<std::int64_t> targets(n * k);
  Searcher<T>(problem.points(), {nullptr, n}, n, team)
      .search({problem.points(), true, {{}, {nearest.data(), n, k}}}, {nullptr, n}, team);
  find_targets(problem.pairing(), {targets.data(), n, k}, team);

  for (const bool same_class : {false, true}) {
    std::vector<std::int64_t> expected;
    for (Index i = 0; i < n; ++i) {
      std::vector<std::pair<double, std::int64_t>> others(k, {kInfinity<double>, -1});
      for (Index j = 0; j < n; ++j) {
        if (j == i || (same_class && problem.labels[j] != problem.labels[i])) continue;
        others.emplace_back(problem.distance(i, j), j);
      }
      std::partial_sort(others.begin(), others.begin() + k, others.end());
      for (Index rank = 0; rank < k; ++rank) expected.push_back(others[rank].second);
    }
    CHECK((same_class ? targets : nearest) == expected);
  }
}

// With one target, whose margin is 2 for every point.
template <class T>
void check_energies(const Problem<T>& problem, const Team& team) {
  const Index n = problem.n;
  const Index n_classes = *std::max_element(problem.labels.begin(), problem.labels.end()) + 1;
  const Index n_queries = std::min<Index>(n, 50);
  const std::vector<T> margins(n, 2);
  std::vector<double> energies(n_queries * n_classes);
  EnergyRule<T>(problem.points(), problem.labels.data(), {margins.data(), n, 1}, team)
      .energies(problem.points().slice(0, n_queries), 0.5, {energies.data(), n_queries, n_classes},
                team);
  for (Index at = 0; at < n_queries * n_classes; at += 7) {
    double target = kInfinity<double>;
    for (Index j = 0; j < n; ++j) {
      if (problem.labels[j] == at % n_classes)
        target = std::min(target, problem.distance(at / n_classes, j));
    }
    double expected = target;
    for (Index l = 0; l < n; ++l) {
      if (problem.labels[l] == at % n_classes) continue;
      const double distance = problem.distance(at / n_classes, l);
      expected += (std::max(0.0, 1 + target - distance) + std::max(0.0, 2 - distance)) / 2;
    }
    CHECK(energies[at] == expected || close(energies[at], expected, problem.kTolerance));
  }
}

template <class T>
void check_sums(const Problem<T>& problem, const Team& team) {
  const Index dim = problem.dim;
  std::vector<double> product(dim * dim);
  backproject(problem.points(), problem.points(), {product.data(), dim, dim}, team);

  std::vector<Row> members(problem.n);
  std::iota(members.begin(), members.end(), 0);
  const std::vector<std::int64_t> bounds{0, problem.n / 2, problem.n};
  const std::vector<double> origin(dim);
  GroupSums sums =
      group_sums(problem.points(), members.data(), bounds.data(), 2, origin.data(), team);
  for (Index at = 0; at < dim * dim; ++at) sums.between[at] += sums.within[at];
  CHECK(sums.count == static_cast<double>(problem.n));
  CHECK(all_close(sums.between, product, problem.kTolerance));
}

// Every pair of points is first joined by exactly one merge, whose height is their mean distance.
void check_linkage(const Problem<double>& problem, const Team& team) {
  const Index n = problem.n;
  const std::vector<double> signs(problem.dim, 1);
  std::vector<double> sizes(n, 1);
  double total = 0;
  for (const auto& merge :
       average_linkage(problem.points(), signs.data(), std::vector<double>(n).data(),
                       kInfinity<double>, team)) {
    total += merge[2] * sizes[static_cast<Index>(merge[0])] * sizes[static_cast<Index>(merge[1])];
    sizes.push_back(merge[3]);
  }
  CHECK(close(2 * total, std::accumulate(problem.squares.begin(), problem.squares.end(), 0.0),
              1e-10));
}

template <class T>
void check_all(Index n, Index dim, double step, int threads) {
  const Problem<T> problem(n, dim, step);
  const Team team(threads);
  check_softmax(problem, team);
  check_hinge(problem, team);
  check_neighbors(problem, team);
  check_energies(problem, team);
  check_sums(problem, team);
  if constexpr (std::is_same_v<T, double>) check_linkage(problem, team);
}

// Each route of a mask, for the nearest item and for those within a radius.
template <class T>
void check_masks(const Problem<T>& problem, const Searcher<T>& searcher) {
  const Index n = problem.n;
  for (const auto& [period, n_queries] :
       {std::pair<Index, Index>{2, 9}, {101, 3}, {9, 200}, {2000, 1}}) {
    std::vector<std::uint8_t> mask(n);
    for (Index row = period / 3 * 2; row < n; row += period) mask[row] = 1;
    std::vector<std::int64_t> nearest(n_queries);
    const std::vector<double> radii_sq(&problem.squares[1], &problem.squares[1 + n_queries]);
    std::vector<std::vector<Neighbor>> lists(n_queries);
    const Selection queries{nullptr, n_queries};
    searcher.search(
        {problem.points(), false, {{}, {nearest.data(), n_queries, 1}}, {}, nullptr, mask.data()},
        queries, Team(2));
    searcher.search({problem.points(), false, {}, {lists.data()}, radii_sq.data(), mask.data()},
                    queries, Team(2));
    for (Index i = 0; i < n_queries; ++i) {
      Neighbor best{kInfinity<double>, -1};
      std::size_t inside = 0;
      for (Row j = 0; j < n; ++j) {
        if (mask[j] == 0) continue;
        best = std::min(best, {problem.distance(i, j), j});
        inside += problem.distance(i, j) < radii_sq[i];
      }
      CHECK(nearest[i] == best.row && lists[i].size() == inside);
    }
  }
}

// The values are 0, or normal numbers that float16 holds exactly.
template <class T>
std::vector<Half> as_halves(const std::vector<T>& values) {
  std::vector<Half> halves;
  for (const T value : values) {
    int exponent = 0;
    const auto fraction = static_cast<int>(std::frexp(value, &exponent) * 2048) - 1024;
    halves.push_back(
        {static_cast<std::uint16_t>(value == 0 ? 0 : (exponent + 14) * 1024 + fraction)});
  }
  return halves;
}

// Candidate i is relevant to anchor i, and is scored against the rest.
template <class T>
void check_contrastive(const Problem<T>& problem, const Team& team) {
  const Index n = problem.n;
  std::vector<std::int64_t> starts(n + 1);
  std::iota(starts.begin(), starts.end(), 0);
  const std::vector<Row> own = listed({nullptr, n});
  const std::vector<double> weights(n, 1);
  const Matrix<const T> points = problem.points();
  double expected = 0;
  for (Index i = 0; i < n; ++i) {
    const auto dot = [&](Index j) {
      return std::inner_product(points[i], points[i + 1], points[j], 0.0);
    };
    double total = 0;
    for (Index j = 0; j < n; ++j) total += std::exp(dot(j) - dot(i));
    expected += std::log(total);
  }
  std::vector<T> gradient(n * problem.dim);
  const Side<T> side{points, {nullptr, n}, {gradient.data(), n, problem.dim}};
  CHECK(close(contrastive_softmax(side, side, {starts.data(), own.data(), weights.data()}, team),
              expected, problem.kTolerance));
}

template <class T>
void check_regression(const Problem<T>& problem, const Team& team) {
  const Index n = problem.n;
  const std::vector<T> targets(problem.labels.begin(), problem.labels.end());
  double expected = 0;
  for (Index i = 0; i < n; ++i) {
    double total = 0;
    double moment = 0;
    for (Index j = 0; j < n; ++j) {
      const double weight = i == j ? 0 : std::exp(-problem.distance(i, j));
      total += weight;
      moment += weight * (targets[j] - targets[i]);
    }
    expected += (moment / total) * (moment / total);
  }
  std::vector<T> gradient(n * problem.dim);
  CHECK(close(regression_sweep(problem.points(), targets.data(), {nullptr, n}, 37,
                               {gradient.data(), n, problem.dim}, team),
              expected, problem.kTolerance));
}

// For one query, for some, and for all, which is a self-join.
template <class T>
void check_nearest_others(const Problem<T>& problem, const Searcher<T>& searcher) {
  const Index n = problem.n;
  for (const Index n_queries : {Index{1}, Index{77}, n}) {
    std::vector<std::int64_t> nearest(n_queries);
    searcher.search({problem.points(), true, {{}, {nearest.data(), n_queries, 1}}},
                    {nullptr, n_queries}, Team(2));
    for (Index i = 0; i < n_queries; ++i) {
      std::vector<double> distances(&problem.squares[i * n], &problem.squares[i * n] + n);
      distances[i] = kInfinity<double>;
      CHECK(nearest[i] == std::min_element(distances.begin(), distances.end()) - distances.begin());
    }
  }
}

// Each pair's bound, in stages on the principal axes, is under its distance and near it.
void check_staged_codes() {
  if (simd::instruction_set().codes == nullptr) return;
  constexpr Index kRows = 4100;
  constexpr Index kAxes = 250;
  constexpr Index kQueries = 11;
  std::vector<float> values(kRows * kAxes);
  std::minstd_rand random;
  for (Index at = 0; at < kRows * kAxes; ++at)
    values[at] = (static_cast<float>(random() % 201) - 100) / static_cast<float>(at % kAxes + 20);
  const Matrix<const float> points{values.data(), kRows, kAxes};
  const Selection all{nullptr, kRows};
  const Codes<float> codes(points, all, {points, all, kRows, Axes::kAll, Team(2)}, Team(2));
  CHECK(codes.layout().n_stages == 5);
  const std::vector<double> radii_sq(kQueries, 250);
  std::vector<double> bounds(kQueries * kRows);
  bound_distances(codes, points.slice(0, kQueries), radii_sq.data(),
                  {bounds.data(), kQueries, kRows});
  for (Index at = 0; at < kQueries * kRows; ++at) {
    const double distance =
        std::sqrt(exact_distance(points[at / kRows], points[at % kRows], kAxes));
    CHECK(std::isinf(bounds[at]) ? distance * distance > radii_sq[0]
                                 : bounds[at] <= distance && bounds[at] > distance - 0.6);
  }
  const auto n_dropped = std::count(bounds.begin(), bounds.end(), kInfinity<double>);
  CHECK(n_dropped > kRows && n_dropped < (kQueries - 1) * kRows);
}

// Wide enough for int8 codes, and for a filter on the leading axes.
template <class T>
void check_wide() {
  const Problem<T> problem(1201, 197, 0.5);
  check_softmax(problem, Team(3));
  check_hinge(problem, Team(2));
  const Index n = problem.n;
  const Searcher<T> searcher(problem.points(), {nullptr, n}, 1, Team(2));
  CHECK(searcher.codes().has_value() == (simd::instruction_set().codes != nullptr));
  check_nearest_others(problem, searcher);
  check_masks(problem, searcher);
  const std::vector<Half> halves = as_halves(problem.values);
  const StoredRows<T> stored(Matrix<const Half>{halves.data(), n, problem.dim});
  check_masks(problem, Searcher<T>(stored, {nullptr, n}, 1, Team(2)));
}

template <class T>
void check_sizes() {
  check_all<T>(2, 1, 1, 1);
  check_all<T>(37, 5, 0.25, 1);
  check_all<T>(601, 2, 0.5, 3);
  check_all<T>(530, 19, 1.0 / 32, 2);
  check_all<T>(1030, 25, 1, 3);
  check_all<T>(67, 131, 1.0 / 16, 2);
  check_contrastive(Problem<T>(67, 131, 1.0 / 16), Team(2));
  const Problem<T> narrow(601, 3, 0.5);
  check_regression(narrow, Team(2));
  check_regression(Problem<T>(67, 131, 1.0 / 16), Team(2));
  check_masks(narrow, Searcher<T>(narrow.points(), {nullptr, narrow.n}, 1, Team(2)));
}

}  // namespace

void test_kernels() {
  check_sizes<float>();
  check_sizes<double>();
  check_wide<float>();
  check_staged_codes();
}

}  // namespace nearwise::testing
