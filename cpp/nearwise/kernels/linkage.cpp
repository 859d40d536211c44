#include "nearwise/kernels/linkage.hpp"

#include <cmath>
#include <numeric>
#include <stdexcept>
#include <utility>
#include <vector>

#include "nearwise/kernels/top_k_heap.hpp"
#include "nearwise/simd/dispatch.hpp"

namespace nearwise {
namespace {

struct Merge {
  Row first;
  Row second;
  double height;
};

// The active clusters, packed into the first slots. A cluster's id is one of its points' rows.
class Clusters {
 public:
  Clusters(Matrix<const double> points, const double* signs, const double* offsets)
      : kernels_(simd::kernels<double>()),
        dim_(points.cols),
        width_(kernels_.panel_width),
        signs_(signs),
        count_(points.rows),
        panels_(round_up(count_, width_) * (dim_ + 1), 0),
        distances_(round_up(count_, width_)),
        query_(dim_),
        ids_(count_),
        sizes_(count_, 1) {
    std::iota(ids_.begin(), ids_.end(), 0);
    slots_ = ids_;
    for (Index slot = 0; slot < distances_.size(); ++slot) {
      offset(slot) = slot < count_ ? offsets[slot] : kInfinity<double>;
      for (Index axis = 0; slot < count_ && axis < dim_; ++axis) {
        mean(slot, axis) = points[slot][axis];
      }
    }
  }

  bool is_active(Row id) const { return slots_[id] >= 0; }

  // The nearest other cluster. A tie goes to `preferred`, unless that is -1, then to the lowest id.
  Neighbor nearest(Row id, Row preferred, const Team& full_team) {
    const Index self = slots_[id];
    for (Index axis = 0; axis < dim_; ++axis) query_[axis] = mean(self, axis);
    const double own_offset = std::exchange(offset(self), kInfinity<double>);

    const Index n_panels = ceil_div(count_, width_);
    // The threads are still spinning from the last search, so less work than usual repays them.
    const Team team = full_team.for_work(16.0 * static_cast<double>(count_ * (dim_ + 4)));
    bests_.resize(team.size());
    team.parallel_for_static(team.size(), [&](Index part, int) {
      bests_[part] =
          scan(part * n_panels / team.size(), (part + 1) * n_panels / team.size(), own_offset);
    });
    offset(self) = own_offset;

    const Neighbor best = *std::min_element(bests_.begin(), bests_.end());
    if (!std::isfinite(best.distance)) {
      throw std::overflow_error("their squared distances overflow; rescale them");
    }
    const bool keeps = preferred >= 0 && distances_[slots_[preferred]] <= best.distance;
    return keeps ? Neighbor{best.distance, preferred} : best;
  }

  void merge(Row removed, Row kept) {
    const Index from = slots_[removed];
    const Index to = slots_[kept];
    const double fraction = sizes_[removed] / (sizes_[removed] + sizes_[kept]);
    double separation = 0;
    for (Index axis = 0; axis < dim_; ++axis) {
      const double step = mean(from, axis) - mean(to, axis);
      separation += signs_[axis] * step * step;
      mean(to, axis) += fraction * step;
    }
    offset(to) += fraction * (offset(from) - offset(to)) + fraction * (1 - fraction) * separation;
    sizes_[kept] += sizes_[removed];

    const Index last = --count_;
    for (Index axis = 0; axis < dim_; ++axis) mean(from, axis) = mean(last, axis);
    offset(from) = offset(last);
    offset(last) = kInfinity<double>;
    ids_[from] = ids_[last];
    slots_[ids_[from]] = static_cast<Row>(from);
    slots_[removed] = -1;
  }

 private:
  // A panel is a row of offsets, then a row for each axis.
  double& offset(Index slot) { return mean(slot, -1); }
  double& mean(Index slot, Index axis) {
    return panels_[(slot / width_ * (dim_ + 1) + axis + 1) * width_ + slot % width_];
  }

  Neighbor scan(Index first_panel, Index end_panel, double own_offset) {
    const Index begin = first_panel * width_;
    const double least = kernels_.signed_distances(
        query_.data(), own_offset, signs_, dim_, panels_.data() + begin * (dim_ + 1),
        end_panel - first_panel, distances_.data() + begin);
    Neighbor best{least, std::numeric_limits<Row>::max()};
    for (Index slot = begin; slot < std::min(count_, end_panel * width_); ++slot) {
      if (distances_[slot] == least) best.row = std::min(best.row, ids_[slot]);
    }
    return best;
  }

  const simd::Kernels<double>& kernels_;
  Index dim_;
  Index width_;
  const double* signs_;
  Index count_;
  Buffer<double> panels_;
  Buffer<double> distances_;
  std::vector<double> query_;
  std::vector<Neighbor> bests_;
  std::vector<Row> ids_;       // by slot
  std::vector<Row> slots_;     // by id
  std::vector<double> sizes_;  // by id
};

// The nearest-neighbour chain algorithm: follows nearest neighbours until two clusters are each
// other's, and merges those.
std::vector<Merge> nearest_neighbor_chain(Clusters& clusters, Index n_points, const Team& team) {
  std::vector<Merge> merges;
  std::vector<Row> chain;
  std::vector<bool> in_chain(n_points);
  Row lowest = 0;
  while (static_cast<Index>(merges.size()) + 1 < n_points) {
    if (chain.empty()) {
      while (!clusters.is_active(lowest)) ++lowest;
      chain.push_back(lowest);
    }
    const Row tip = chain.back();
    in_chain[tip] = true;
    const Neighbor next = clusters.nearest(tip, chain.size() > 1 ? chain.end()[-2] : -1, team);
    if (!in_chain[next.row]) {
      chain.push_back(next.row);
      continue;
    }
    // `next` is the cluster before the tip, unless rounding broke a tie for an earlier one.
    while (in_chain[next.row]) {
      in_chain[chain.back()] = false;
      chain.pop_back();
    }
    merges.push_back({std::min(tip, next.row), std::max(tip, next.row), next.distance});
    clusters.merge(merges.back().first, merges.back().second);
  }
  return merges;
}

void number_clusters(const std::vector<Merge>& merges, Matrix<double> tree) {
  const Index n_points = tree.rows + 1;
  std::vector<Index> parents(2 * n_points - 1);
  std::iota(parents.begin(), parents.end(), 0);
  const auto root = [&](Index node) {
    while (parents[node] != node) node = parents[node] = parents[parents[node]];
    return node;
  };
  const auto size = [&](Index node) { return node < n_points ? 1 : tree[node - n_points][3]; };
  for (Index at = 0; at < tree.rows; ++at) {
    const Index first = root(merges[at].first);
    const Index second = root(merges[at].second);
    parents[first] = parents[second] = n_points + at;
    tree[at][0] = static_cast<double>(std::min(first, second));
    tree[at][1] = static_cast<double>(std::max(first, second));
    tree[at][2] = merges[at].height;
    tree[at][3] = size(first) + size(second);
  }
}

}  // namespace

void average_linkage(Matrix<const double> points, const double* signs, const double* offsets,
                     Matrix<double> tree, const Team& team) {
  Clusters clusters(points, signs, offsets);
  std::vector<Merge> merges = nearest_neighbor_chain(clusters, points.rows, team);
  std::stable_sort(merges.begin(), merges.end(),
                   [](const Merge& a, const Merge& b) { return a.height < b.height; });
  number_clusters(merges, tree);
}

}  // namespace nearwise
