// The value and gradient of a loss that is a sum over anchors, each term a function of the
// anchor's distances to the items. It chooses between the dense sweep and the pruned ones.
#pragma once

#include "nearwise/sweep/dense_sweep.hpp"
#include "nearwise/sweep/narrow_sweep.hpp"
#include "nearwise/sweep/pairing.hpp"
#include "nearwise/sweep/wide_sweep.hpp"

namespace nearwise {

// With fewer axes, tiles of differences are as fast as matrix products.
constexpr Index kMinDenseAxes = 24;
// With fewer items or anchors, preparing to prune costs more than it can save.
constexpr Index kMinPrunedItems = 512;
constexpr Index kMinPrunedAnchors = 96;

// The fraction of pairs inside the radius above which the dense sweep is the faster.
inline double dense_break_even(Index dim) { return dim < simd::kWideAxes ? 0.2 : 0.12; }

template <class T>
std::vector<Label<T>> padded_labels(const Row* labels, Selection rows, Index multiple) {
  std::vector<Label<T>> padded(round_up(rows.size, multiple), -1);
  for (Index at = 0; at < rows.size; ++at) padded[at] = labels[rows[at]];
  return padded;
}

// Each row's position in a selection, or -1.
inline std::vector<Row> positions_in(Selection rows, Index n_rows) {
  std::vector<Row> positions(n_rows, -1);
  for (Row at = 0; at < rows.size; ++at) positions[rows[at]] = at;
  return positions;
}

// Returns the loss of `anchors` among the pairing's items, and adds their gradient.
template <class T, class Loss>
double dense_loss(const Pairing<T>& pairing, Selection anchors, const Loss& loss,
                  Matrix<T> gradient, const Team& team) {
  const auto labels = padded_labels<T>(pairing.labels, pairing.items, simd::kMaxLanes);
  const std::vector<Row> positions = positions_in(pairing.items, gradient.rows);
  const auto weigh = [&](Row anchor, T* distances, Index count) {
    if (positions[anchor] >= 0) distances[positions[anchor]] = kInfinity<T>;
    return loss.evaluate(anchor, distances, labels.data(), count).value;
  };
  return dense_sweep<T>({pairing.points, anchors, gradient},
                        {pairing.points, pairing.items, gradient}, Score::kSquaredDistance, weigh,
                        team);
}

// The fraction of pairs that are inside their anchor's radius, measured on a few anchors.
template <class T, class Loss>
double sample_density(const Pairing<T>& pairing, const Loss& loss, const Team& team) {
  constexpr Index kAnchors = 12;
  constexpr Index kItemsPerTask = 64;
  const Matrix<const T>& points = pairing.points;
  const Index n_items = pairing.items.size;
  const auto anchor = [&](Index at) {
    return pairing.anchors[(2 * at + 1) * pairing.anchors.size / (2 * kAnchors)];
  };
  Buffer<T> distances(kAnchors * n_items);
  team.for_work(8 * sweep_work(kAnchors, n_items, points.cols))
      .parallel_for_ranges(n_items, kItemsPerTask, [&](Index begin, Index end, int) {
        Row items[kItemsPerTask];
        for (Index at = begin; at < end; ++at) items[at - begin] = pairing.items[at];
        for (Index at = 0; at < kAnchors; ++at) {
          T* row = &distances[at * n_items + begin];
          simd::kernels<T>().row_distances(points[anchor(at)], points.data, points.cols, items,
                                           end - begin, row);
          const Index self = std::find(items, items + (end - begin), anchor(at)) - items;
          if (self < end - begin) row[self] = kInfinity<T>;
        }
      });

  const auto labels = padded_labels<T>(pairing.labels, pairing.items, 1);
  Index inside = 0;
  for (Index at = 0; at < kAnchors; ++at) {
    const T* row = &distances[at * n_items];
    auto state = loss.start(anchor(at));
    loss.shrink_radius(state, anchor(at), row, labels.data(), n_items);
    inside += std::count_if(row, row + n_items, [&](T value) { return value < state.radius_sq; });
  }
  return static_cast<double>(inside) / static_cast<double>(kAnchors * n_items);
}

// In many dimensions a large class keeps neighbours together better than a k-d tree does.
template <class T>
bool has_large_classes(const Pairing<T>& pairing) {
  return Index{32} *
             (Index{1} + *std::max_element(pairing.labels, pairing.labels + pairing.points.rows)) <=
         pairing.points.rows;
}

// Writes the gradient, and returns the loss, of all the anchors but those put into `skipped`.
template <class T, class Loss>
double pruned_sweep(const Pairing<T>& pairing, const Loss& loss, double density, Matrix<T> gradient,
                    std::vector<Row>& skipped, const Team& team) {
  const Matrix<const T>& points = pairing.points;
  const Index dim = points.cols;
  const bool is_wide = dim >= simd::kWideAxes;
  const bool all_pairs = pairing.is_all_against_all();
  const Panels<T> panels(
      {points, pairing.items, pairing.anchors.size, is_wide ? Axes::kLeading : Axes::kAll, team},
      points, pairing.items, team,
      is_wide && all_pairs && has_large_classes(pairing) ? pairing.labels : nullptr);
  const OrderedPoints<T>& items = panels.items();
  const OrderedPoints<T> separate_anchors =
      all_pairs ? OrderedPoints<T>() : panels.prepare_anchors(points, pairing.anchors, team);
  const OrderedPoints<T>& anchors = all_pairs ? items : separate_anchors;
  SweepPlan<T> plan{team,
                    panels,
                    anchors,
                    items.rows,
                    {items[0], items.size(), dim},
                    positions_in(select(items.rows), points.rows),
                    padded_labels<T>(pairing.labels, select(items.rows), panels.width()),
                    gradient};
  if (!is_wide) {
    const double value = narrow_sweep(plan, loss);
    panels.frame().rotate_back(gradient, team);
    return value;
  }
  for (const Row row : separate_anchors.rows) {
    if (plan.positions[row] >= 0) continue;
    plan.positions[row] = static_cast<Row>(plan.rows.size());
    plan.rows.push_back(row);
  }
  const Buffer<T> gathered = gather(points, select(plan.rows), team);
  plan.points = {gathered.data(), select(plan.rows).size, dim};
  // A block that is given up has wasted its lists, so it gets more than the break-even.
  return wide_sweep(plan, loss, density, 2 * dense_break_even(dim), skipped);
}

// Returns the loss, and writes its gradient in every row of `pairing.points`.
template <class T, class Loss>
double gradient_sweep(const Pairing<T>& pairing, const Loss& loss, Matrix<T> gradient,
                      const Team& full_team) {
  const Index dim = pairing.points.cols;
  const Index n_items = pairing.items.size;
  const Index n_anchors = pairing.anchors.size;
  const Team team = full_team.for_work(3 * sweep_work(n_anchors, n_items, dim));
  team.for_work(8.0 * static_cast<double>(gradient.rows * dim))
      .parallel_for_ranges(gradient.rows, 1024, [&](Index begin, Index end, int) {
        std::fill(gradient[begin], gradient[end], T{0});
      });
  if (n_items == 0 || n_anchors == 0) return 0;

  const auto dense = [&](Selection anchors) {
    return dense_loss(pairing, anchors, loss, gradient, team);
  };
  double density = 0;
  if (dim >= kMinDenseAxes) {
    if (n_items < kMinPrunedItems || n_anchors < kMinPrunedAnchors) return dense(pairing.anchors);
    density = sample_density(pairing, loss, team);
    if (density > dense_break_even(dim)) return dense(pairing.anchors);
  }
  std::vector<Row> skipped;
  const double value = pruned_sweep(pairing, loss, density, gradient, skipped, team);
  return skipped.empty() ? value : value + dense(select(skipped));
}

}  // namespace nearwise
