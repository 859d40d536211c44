#include "nearwise/kernels/impostors.hpp"

#include <atomic>
#include <utility>

#include "nearwise/kernels/top_k_heap.hpp"
#include "nearwise/sweep/block.hpp"

namespace nearwise {
namespace {

// The items' labels and radii in sweep order, where hits can read them without cache misses.
template <class T>
struct ItemData {
  std::vector<Row> labels;
  std::vector<T> radii_sq;
};

// One worker's view of the number of pairs that all have found. The number never falls, and every
// pair counted would be listed, so whether it passes the cap does not depend on the schedule.
class PairCounter {
 public:
  PairCounter(std::atomic<Index>& total, Index max_pairs) : total_(total), max_pairs_(max_pairs) {}

  // These return whether the total is still within the cap.
  bool add(Index pairs) { return (unreported_ += pairs) < kBatch || report(); }
  bool report() { return (total_ += std::exchange(unreported_, 0)) <= max_pairs_; }

 private:
  // Pairs are reported in batches, so that workers seldom contend for the total.
  static constexpr Index kBatch = 4096;

  std::atomic<Index>& total_;
  Index max_pairs_;
  Index unreported_ = 0;
};

template <class T>
class ImpostorWorker {
 public:
  ImpostorWorker(const Pairing<T>& pairing, const T* radii_sq, const Panels<T>& panels,
                 const ItemData<T>& item_data, const OrderedPoints<T>& anchors, const Team& team)
      : pairing_(pairing),
        radii_sq_(radii_sq),
        panels_(panels),
        item_data_(item_data),
        anchors_(anchors),
        block_(panels, team),
        positions_(panels.chunk_size()),
        rows_(panels.chunk_size()),
        distances_(panels.chunk_size()) {}

  // Finds the impostors of both ends of a pair at once. Items are sorted by class, so sweeping only
  // the later classes visits each pair once.
  void search_symmetric(Index begin, Index end, PairCounter& counter, std::vector<Pair>& found) {
    load(begin, end);
    const auto later = std::upper_bound(item_data_.labels.begin(), item_data_.labels.end(),
                                        item_data_.labels[begin]);
    const auto consume = [&](Index anchor, const Row* items, Index count) {
      const Row row = anchors_.rows[begin + anchor];
      const Row own = item_data_.labels[begin + anchor];
      count = measure(row, items, count, [&](Row label) { return label > own; });
      const std::size_t before = found.size();
      for (Index at = 0; at < count; ++at) {
        if (distances_[at] < radii_sq_[row]) found.push_back({row, rows_[at]});
        if (distances_[at] < item_data_.radii_sq[positions_[at]]) found.push_back({rows_[at], row});
      }
      return counter.add(static_cast<Index>(found.size() - before));
    };
    block_.sweep(consume, later - item_data_.labels.begin());
  }

  void search_nearest(Index begin, Index end, Index max_impostors, PairCounter& counter,
                      std::vector<Pair>& found) {
    load(begin, end);
    Index heap_sizes[kMaxBlockRows] = {};
    for (Index anchor = 0; anchor < end - begin; ++anchor) {
      heaps_[anchor].reset(max_impostors, radii_sq_[anchors_.rows[begin + anchor]]);
    }
    block_.sweep([&](Index anchor, const Row* items, Index count) {
      const Row row = anchors_.rows[begin + anchor];
      const Row own = pairing_.labels[row];
      count = measure(row, items, count, [&](Row label) { return label != own; });
      Index inside = 0;
      for (Index at = 0; at < count; ++at) {
        heaps_[anchor].push({distances_[at], rows_[at]});
        inside += distances_[at] < radii_sq_[row];
      }
      block_.set_radius_sq(anchor, heaps_[anchor].radius_sq());
      const Index added = std::min(inside, max_impostors - heap_sizes[anchor]);
      heap_sizes[anchor] += added;
      return counter.add(added);
    });
    if (!counter.report()) return;
    for (Index anchor = 0; anchor < end - begin; ++anchor) {
      for (const Neighbor& impostor : heaps_[anchor].sorted()) {
        found.push_back({anchors_.rows[begin + anchor], impostor.row});
      }
    }
  }

 private:
  void load(Index begin, Index end) {
    block_.load(anchors_, begin, end);
    for (Index at = begin; at < end; ++at) {
      block_.set_radius_sq(at - begin, radii_sq_[anchors_.rows[at]]);
    }
  }

  // Keeps the hits whose label is wanted, and computes their distances from the original points.
  template <class Wanted>
  Index measure(Row anchor, const Row* items, Index count, Wanted wanted) {
    Index kept = 0;
    for (Index at = 0; at < count; ++at) {
      positions_[kept] = items[at];
      rows_[kept] = panels_.items().rows[items[at]];
      kept += wanted(item_data_.labels[items[at]]);
    }
    const Matrix<const T>& points = pairing_.points;
    panels_.kernels().row_distances(points[anchor], points.data, points.cols, rows_.data(), kept,
                                    distances_.data());
    return kept;
  }

  const Pairing<T>& pairing_;
  const T* radii_sq_;
  const Panels<T>& panels_;
  const ItemData<T>& item_data_;
  const OrderedPoints<T>& anchors_;
  Block<T> block_;
  Buffer<Row> positions_;
  Buffer<Row> rows_;
  Buffer<T> distances_;
  TopKHeap heaps_[kMaxBlockRows];
};

}  // namespace

template <class T>
std::optional<PairGraph> find_impostors(const Pairing<T>& pairing, const T* radii_sq,
                                        Index max_impostors, Index max_pairs,
                                        const Team& full_team) {
  const Index n_anchors = pairing.anchors.size;
  const Team team =
      full_team.for_work(sweep_work(n_anchors, pairing.items.size, pairing.points.cols));
  const bool all_pairs = pairing.is_all_against_all();
  const bool symmetric = all_pairs && max_impostors >= pairing.items.size;
  Panels<T> panels({pairing.points, pairing.items, n_anchors, Axes::kLeading, team}, pairing.points,
                   pairing.items, team, symmetric ? pairing.labels : nullptr);
  ItemData<T> item_data;
  for (const Row row : panels.items().rows) {
    item_data.labels.push_back(pairing.labels[row]);
    item_data.radii_sq.push_back(radii_sq[row]);
  }
  if (symmetric) panels.set_item_radii_sq(item_data.radii_sq);
  const OrderedPoints<T> separate_anchors =
      all_pairs ? OrderedPoints<T>()
                : panels.prepare_anchors(pairing.points, pairing.anchors, team);
  const OrderedPoints<T>& anchors = all_pairs ? panels.items() : separate_anchors;

  std::vector<std::vector<Pair>> lists(ceil_div(n_anchors, block_rows(n_anchors, team)));
  std::atomic<Index> total{0};
  for_each_block(
      n_anchors, team,
      [&] {
        return std::make_unique<ImpostorWorker<T>>(pairing, radii_sq, panels, item_data, anchors,
                                                   team);
      },
      [&](ImpostorWorker<T>& worker, Index begin, Index end) {
        if (total > max_pairs) return;
        PairCounter counter(total, max_pairs);
        std::vector<Pair> found;
        if (symmetric) {
          worker.search_symmetric(begin, end, counter, found);
        } else {
          worker.search_nearest(begin, end, max_impostors, counter, found);
        }
        if (!counter.report()) return;
        found.shrink_to_fit();
        lists[begin / block_rows(n_anchors, team)] = std::move(found);
      });
  if (total > max_pairs) return std::nullopt;
  return PairGraph::canonical(pairing.points.rows, lists, team);
}

template std::optional<PairGraph> find_impostors(const Pairing<float>&, const float*, Index, Index,
                                                 const Team&);
template std::optional<PairGraph> find_impostors(const Pairing<double>&, const double*, Index,
                                                 Index, const Team&);

}  // namespace nearwise
