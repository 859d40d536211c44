#include "nearwise/kernels/energy.hpp"

#include <numeric>

#include "nearwise/kernels/top_k_heap.hpp"
#include "nearwise/sweep/block.hpp"

namespace nearwise {

template <class T>
class EnergyRule<T>::Worker {
 public:
  Worker(const EnergyRule& rule, double push_weight, const Team& team)
      : rule_(rule),
        panels_(rule.panels_),
        push_weight_(push_weight),
        team_(team),
        block_(panels_, team),
        stride_(panels_.n_panels() * panels_.width()),
        distances_(simd::kStripRows * stride_) {}

  void fill(const OrderedPoints<T>& queries, Index begin, Index end, Matrix<double> energies) {
    block_.load(queries, begin, end);
    for (Index strip = 0; strip < block_.n_strips(); ++strip) {
      team_.check_cancelled();
      // With an infinite radius no panel is dropped, so columns are positions.
      for (Index chunk = 0; chunk < panels_.n_chunks(); ++chunk) {
        T* rows[simd::kStripRows];
        for (Index row = 0; row < simd::kStripRows; ++row) {
          rows[row] = &distances_[row * stride_ + chunk * panels_.chunk_size()];
        }
        panels_.kernels().tile_distances(panels_.frame().stages(), block_.strip(strip),
                                         panels_.chunk(chunk), panels_.panels_from(chunk, 0), rows);
      }
      const Index first = begin + strip * simd::kStripRows;
      for (Index at = first; at < std::min(end, first + simd::kStripRows); ++at) {
        fill_row(&distances_[(at - first) * stride_], energies[queries.rows[at]]);
      }
    }
  }

 private:
  // The query's margin for one of its targets, if it joined that target's class.
  struct Margin {
    double value;
    Index label;
    double weight;
  };

  // Each push term is a sum over all the points, less the sum over the class joined.
  void fill_row(const T* distances, double* energies) {
    margins_.clear();
    double all_violations = 0;
    for (Index label = 0; label < rule_.n_classes(); ++label) {
      const double violations = margin_violations(label, distances);
      all_violations += violations;
      energies[label] = target_energy(label, distances) - push_weight_ * violations;
    }
    for (Index label = 0; label < rule_.n_classes(); ++label) {
      energies[label] += push_weight_ * all_violations;
    }
    add_pushes_from_all(distances, energies);
  }

  // Σ [margin - distance]₊ over a class's points: their push terms with the query as an impostor.
  double margin_violations(Index label, const T* distances) const {
    double total = 0;
    for (Index at = rule_.starts_[label]; at < rule_.starts_[label + 1]; ++at) {
      if (distances[at] >= rule_.radii_sq_[at]) continue;
      const T* margins = &rule_.margins_[at * rule_.n_targets_];
      for (Index target = 0; target < rule_.n_targets_; ++target) {
        total += std::max<double>(0, margins[target] - distances[at]);
      }
    }
    return total;
  }

  // Returns the pull of the query's targets in a class, less the push from that class's points.
  double target_energy(Index label, const T* distances) {
    const T* begin = distances + rule_.starts_[label];
    const T* end = distances + rule_.starts_[label + 1];
    if (begin == end) return kInfinity<double>;
    targets_.reset(rule_.n_targets_);
    for (const T* at = begin; at < end; ++at) targets_.push({*at, 0});
    const std::vector<Neighbor>& targets = targets_.sorted();
    const double weight =
        static_cast<double>(rule_.n_targets_) / static_cast<double>(targets.size());

    double energy = 0;
    for (const Neighbor& target : targets) {
      margins_.push_back({1 + target.distance, label, weight * push_weight_});
      energy += target.distance;
    }
    for (const T* at = begin; at < end; ++at) {
      if (*at >= 1 + targets.back().distance) continue;
      for (const Neighbor& target : targets) {
        energy -= push_weight_ * std::max(0.0, 1 + target.distance - *at);
      }
    }
    return weight * energy;
  }

  // Σ [margin - distance]₊ needs only the count and the sum of the distances below the margin.
  void add_pushes_from_all(const T* distances, double* energies) {
    std::sort(margins_.begin(), margins_.end(),
              [](const Margin& a, const Margin& b) { return a.value < b.value; });
    counts_.assign(margins_.size(), 0);
    sums_.assign(margins_.size(), 0);
    for (Index at = 0; at < panels_.items().size(); ++at) {
      const double distance = distances[at];
      if (distance >= margins_.back().value) continue;
      // A binary search without branches, which would be mispredicted here.
      std::size_t above = 0;
      for (std::size_t span = margins_.size(); span > 1; span -= span / 2) {
        above += margins_[above + span / 2 - 1].value <= distance ? span / 2 : 0;
      }
      counts_[above] += 1;
      sums_[above] += distance;
    }
    std::partial_sum(counts_.begin(), counts_.end(), counts_.begin());
    std::partial_sum(sums_.begin(), sums_.end(), sums_.begin());
    for (std::size_t at = 0; at < margins_.size(); ++at) {
      const Margin& margin = margins_[at];
      energies[margin.label] += margin.weight * (counts_[at] * margin.value - sums_[at]);
    }
  }

  const EnergyRule& rule_;
  const Panels<T>& panels_;
  double push_weight_;
  Team team_;
  Block<T> block_;
  Index stride_;
  Buffer<T> distances_;
  TopKHeap targets_;
  std::vector<Margin> margins_;
  std::vector<double> counts_;
  std::vector<double> sums_;
};

// No pair can be pruned, so 0 anchors are announced, to skip the rotation.
template <class T>
EnergyRule<T>::EnergyRule(Matrix<const T> points, const Row* labels, Matrix<const T> margins,
                          const Team& team)
    : panels_({points, {nullptr, points.rows}, 0, Axes::kAll, team}, points, {nullptr, points.rows},
              team, labels),
      n_targets_(margins.cols),
      starts_(Index{*std::max_element(labels, labels + points.rows)} + 2) {
  panels_.drop_item_coordinates();
  for (const Row row : panels_.items().rows) {
    ++starts_[labels[row] + 1];
    margins_.insert(margins_.end(), margins[row], margins[row] + n_targets_);
    radii_sq_.push_back(*std::max_element(margins[row], margins[row] + n_targets_));
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

template <class T>
void EnergyRule<T>::energies(Matrix<const T> queries, double push_weight, Matrix<double> result,
                             const Team& full_team) const {
  const Team team =
      full_team.for_work(sweep_work(queries.rows, panels_.items().size(), dim() + 100));
  const OrderedPoints<T> anchors = panels_.prepare_anchors(queries, {nullptr, queries.rows}, team);
  for_each_block(
      queries.rows, team, [&] { return std::make_unique<Worker>(*this, push_weight, team); },
      [&](Worker& worker, Index begin, Index end) { worker.fill(anchors, begin, end, result); });
}

template class EnergyRule<float>;
template class EnergyRule<double>;

}  // namespace nearwise
