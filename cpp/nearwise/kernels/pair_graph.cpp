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
  std::vector<Pair>& pairs = graph.pairs_;
  graph.for_rows(64, team, [&](Index begin, Index end) {
    for (Index anchor = begin; anchor < end; ++anchor) {
      std::sort(pairs.begin() + graph.offset(anchor), pairs.begin() + graph.offset(anchor + 1),
                [](Pair a, Pair b) { return a.item < b.item; });
    }
  });
  const auto same = [](Pair a, Pair b) { return a.anchor == b.anchor && a.item == b.item; };
  const auto end = std::unique(pairs.begin(), pairs.end(), same);
  if (end != pairs.end()) return {n_rows, std::vector<Pair>(pairs.begin(), end)};
  graph.index_by_item();
  return graph;
}

void PairGraph::group_by_anchor(Index n_rows, const std::vector<Pair>* lists, std::size_t n_lists) {
  Index total = 0;
  for (std::size_t at = 0; at < n_lists; ++at) total += static_cast<Index>(lists[at].size());
  if (total > kMaxPairs) throw std::length_error("more than 2**31 - 1 pairs cannot be listed");

  offsets_.assign(n_rows + 1, 0);
  for (std::size_t at = 0; at < n_lists; ++at) {
    for (const Pair& pair : lists[at]) ++offsets_[pair.anchor + 1];
  }
  std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
  pairs_.resize(total);
  std::vector<Row> next = offsets_;
  for (std::size_t at = 0; at < n_lists; ++at) {
    for (const Pair& pair : lists[at]) pairs_[next[pair.anchor]++] = pair;
  }
}

void PairGraph::index_by_item() {
  item_offsets_.assign(n_rows() + 1, 0);
  for (const Pair& pair : pairs_) ++item_offsets_[pair.item + 1];
  std::partial_sum(item_offsets_.begin(), item_offsets_.end(), item_offsets_.begin());
  by_item_.resize(size());
  std::vector<Row> next = item_offsets_;
  for (Row edge = 0; edge < size(); ++edge) by_item_[next[pairs_[edge].item]++] = edge;
}

void PairGraph::for_rows(Index dim, const Team& team,
                         const std::function<void(Index, Index)>& visit) const {
  // A listed pair costs about as much as 100 + 8 × dim multiply-adds in a tile.
  team.for_work(static_cast<double>(size()) * static_cast<double>(100 + 8 * dim))
      .parallel_for_ranges(n_rows(), kRowsPerTask,
                           [&](Index begin, Index end, int) { visit(begin, end); });
}

template <class T>
void PairGraph::distances(Matrix<const T> points, T* result, const Team& team) const {
  const simd::Kernels<T>& kernels = simd::kernels<T>();
  for_rows(points.cols, team, [&](Index begin, Index end) {
    kernels.pair_distances(points.data, points.cols, pairs_.data() + offset(begin),
                           offset(end) - offset(begin), result + offset(begin));
  });
}

template <class T>
void PairGraph::add_gradient(Matrix<const T> points, const T* weights, Matrix<T> gradient,
                             const Team& team) const {
  const simd::Kernels<T>& kernels = simd::kernels<T>();
  for_rows(points.cols, team, [&](Index begin, Index end) {
    // The pairs with a nonzero weight, each with the row to update first. They are compacted
    // without a branch, which would be mispredicted for about one pair in three.
    const Index capacity = offset(end) - offset(begin) + item_offsets_[end] - item_offsets_[begin];
    Buffer<Pair> active(capacity);
    Buffer<T> active_weights(capacity);
    Index count = 0;
    const auto list = [&](Pair pair, T weight) {
      active[count] = pair;
      active_weights[count] = weight;
      count += weight != 0;
    };
    for (Index edge = offset(begin); edge < offset(end); ++edge) {
      list(pairs_[edge], weights[edge]);
    }
    for (Index slot = item_offsets_[begin]; slot < item_offsets_[end]; ++slot) {
      const Row edge = by_item_[slot];
      list({pairs_[edge].item, pairs_[edge].anchor}, weights[edge]);
    }
    if (points.cols < simd::kWideAxes) {
      return kernels.pair_gradient(points.data, points.cols, active.data(), count,
                                   active_weights.data(), gradient.data);
    }
    // A wide row's terms are summed in registers, for each run of pairs that update it.
    Buffer<Row> others(count);
    for (Index first = 0, last = 0; first < count; first = last) {
      const Row row = active[first].anchor;
      for (; last < count && active[last].anchor == row; ++last) others[last] = active[last].item;
      kernels.add_differences(points[row], points.data, points.cols, points.cols, &others[first],
                              last - first, &active_weights[first], gradient[row]);
    }
  });
}

#define NEARWISE_INSTANTIATE(T)                                               \
  template void PairGraph::distances(Matrix<const T>, T*, const Team&) const; \
  template void PairGraph::add_gradient(Matrix<const T>, const T*, Matrix<T>, const Team&) const;
NEARWISE_INSTANTIATE(float)
NEARWISE_INSTANTIATE(double)

}  // namespace nearwise
