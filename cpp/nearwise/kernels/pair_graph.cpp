#include "nearwise/kernels/pair_graph.hpp"

#include <numeric>
#include <stdexcept>

#include "nearwise/simd/dispatch.hpp"

namespace nearwise {

PairGraph::PairGraph(Index n_rows, const std::vector<Pair>& pairs) {
  group_by_anchor(n_rows, &pairs, 1);
  index_by_item();
}

PairGraph PairGraph::canonical(Index n_rows, const std::vector<std::vector<Pair>>& lists,
                               const Team& team) {
  PairGraph graph;
  graph.group_by_anchor(n_rows, lists.data(), lists.size());
  std::vector<Row> kept(n_rows + 1);
  graph.team_for(64, team).share_ranges(n_rows, kRowsPerTask, [&](Index begin, Index end, int) {
    for (Index anchor = begin; anchor < end; ++anchor) {
      Row* first = graph.items_.data() + graph.offset(anchor);
      Row* last = first + graph.degree(anchor);
      std::sort(first, last);
      kept[anchor + 1] = static_cast<Row>(std::unique(first, last) - first);
    }
  });
  std::partial_sum(kept.begin(), kept.end(), kept.begin());
  for (Index anchor = 0; anchor < n_rows; ++anchor) {
    if (kept[anchor] == graph.offset(anchor)) continue;
    const Row* first = graph.items_of(anchor);
    std::copy(first, first + (kept[anchor + 1] - kept[anchor]), graph.items_.data() + kept[anchor]);
  }
  graph.items_.resize(kept.back());
  graph.offsets_ = std::move(kept);
  graph.index_by_item();
  return graph;
}

void PairGraph::group_by_anchor(Index n_rows, const std::vector<Pair>* lists, std::size_t n_lists) {
  Index total = 0;
  for (std::size_t at = 0; at < n_lists; ++at) total += static_cast<Index>(lists[at].size());
  if (total > kMostPairs) throw std::length_error("more than 2**31 - 1 pairs cannot be listed");

  offsets_.assign(n_rows + 1, 0);
  for (std::size_t at = 0; at < n_lists; ++at) {
    for (const Pair& pair : lists[at]) ++offsets_[pair.anchor + 1];
  }
  std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
  items_.resize(total);
  std::vector<Row> next = offsets_;
  for (std::size_t at = 0; at < n_lists; ++at) {
    for (const Pair& pair : lists[at]) items_[next[pair.anchor]++] = pair.item;
  }
}

void PairGraph::index_by_item() {
  item_offsets_.assign(n_rows() + 1, 0);
  for (const Row item : items_) ++item_offsets_[item + 1];
  std::partial_sum(item_offsets_.begin(), item_offsets_.end(), item_offsets_.begin());
  item_anchors_.resize(size());
  item_pairs_.resize(size());
  std::vector<Row> next = item_offsets_;
  for (Row anchor = 0; anchor < n_rows(); ++anchor) {
    for (Row pair = offsets_[anchor]; pair < offsets_[anchor + 1]; ++pair) {
      const Row slot = next[items_[pair]]++;
      item_anchors_[slot] = anchor;
      item_pairs_[slot] = pair;
    }
  }
}

std::vector<Pair> PairGraph::pairs() const {
  std::vector<Pair> result;
  result.reserve(size());
  for (Row anchor = 0; anchor < n_rows(); ++anchor) {
    for (Index at = 0; at < degree(anchor); ++at) result.push_back({anchor, items_of(anchor)[at]});
  }
  return result;
}

Team PairGraph::team_for(Index dim, const Team& team) const {
  // A scattered pair costs what a tile pays for some 100 + 8 × dim multiply-adds.
  return team.for_work(static_cast<double>(size()) * static_cast<double>(100 + 8 * dim));
}

template <class T>
void PairGraph::distances(Matrix<const T> points, T* result, const Team& team) const {
  const simd::Kernels<T>& kernels = simd::kernels<T>();
  team_for(points.cols, team)
      .share_ranges(n_rows(), kRowsPerTask, [&](Index begin, Index end, int) {
        for (Index anchor = begin; anchor < end; ++anchor) {
          kernels.row_distances(points[anchor], points.data, points.cols, items_of(anchor),
                                degree(anchor), result + offset(anchor));
        }
      });
}

template <class T>
void PairGraph::add_gradient(Matrix<const T> points, const T* weights, Matrix<T> gradient,
                             const Team& team) const {
  const simd::Kernels<T>& kernels = simd::kernels<T>();
  team_for(points.cols, team)
      .share_ranges(n_rows(), kRowsPerTask, [&](Index begin, Index end, int) {
        for (Index anchor = begin; anchor < end; ++anchor) {
          kernels.row_gradient(points[anchor], points.data, points.cols, items_of(anchor),
                               degree(anchor), weights + offset(anchor), gradient[anchor], nullptr);
        }
      });
  add_item_gradient(points, weights, gradient, team);
}

template <class T>
void PairGraph::add_item_gradient(Matrix<const T> points, const T* weights, Matrix<T> gradient,
                                  const Team& team) const {
  const simd::Kernels<T>& kernels = simd::kernels<T>();
  team_for(points.cols, team)
      .share_ranges(n_rows(), kRowsPerTask, [&](Index begin, Index end, int) {
        Buffer<T> active_weights;
        Buffer<Row> active_anchors;
        for (Index item = begin; item < end; ++item) {
          active_weights.reserve(item_offsets_[item + 1] - item_offsets_[item]);
          active_anchors.reserve(item_offsets_[item + 1] - item_offsets_[item]);
          Index active = 0;
          for (Index slot = item_offsets_[item]; slot < item_offsets_[item + 1]; ++slot) {
            active_weights[active] = weights[item_pairs_[slot]];
            active_anchors[active] = item_anchors_[slot];
            active += active_weights[active] != 0;
          }
          kernels.row_gradient(points[item], points.data, points.cols, active_anchors.data(),
                               active, active_weights.data(), gradient[item], nullptr);
        }
      });
}

#define NEARWISE_INSTANTIATE(T)                                                                   \
  template void PairGraph::distances(Matrix<const T>, T*, const Team&) const;                     \
  template void PairGraph::add_gradient(Matrix<const T>, const T*, Matrix<T>, const Team&) const; \
  template void PairGraph::add_item_gradient(Matrix<const T>, const T*, Matrix<T>, const Team&)   \
      const;
NEARWISE_INSTANTIATE(float)
NEARWISE_INSTANTIATE(double)

}  // namespace nearwise
