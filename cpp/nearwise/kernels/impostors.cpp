#include "nearwise/kernels/impostors.hpp"

#include <atomic>

#include "nearwise/kernels/shortlist.hpp"
#include "nearwise/sweep/block.hpp"

namespace nearwise {
namespace {

// The items' labels and radii in sweep order, where hits can read them without cache misses.
template <class T>
struct ItemFacts {
  std::vector<Row> labels;
  std::vector<T> radii;
};

template <class T>
class ImpostorWorker {
 public:
  ImpostorWorker(const Pairing<T>& pairing, const T* radii, const Panels<T>& panels,
                 const ItemFacts<T>& facts, const Placed<T>& anchors, const Team& team)
      : pairing_(pairing),
        radii_(radii),
        panels_(panels),
        facts_(facts),
        anchors_(anchors),
        block_(panels, team),
        positions_(panels.chunk_size()),
        rows_(panels.chunk_size()),
        distances_(panels.chunk_size()) {}

  // Items go class by class, so the later classes hold each pair of classes once.
  void search_both_ways(Index begin, Index end, std::vector<Pair>& found) {
    load(begin, end);
    const auto later =
        std::upper_bound(facts_.labels.begin(), facts_.labels.end(), facts_.labels[begin]);
    const auto consume = [&](Index anchor, const Row* items, Index count) {
      const Row row = anchors_.rows[begin + anchor];
      const Row own = facts_.labels[begin + anchor];
      count = measure(row, items, count, [&](Row label) { return label > own; });
      for (Index at = 0; at < count; ++at) {
        if (distances_[at] < radii_[row]) found.push_back({row, rows_[at]});
        if (distances_[at] < facts_.radii[positions_[at]]) found.push_back({rows_[at], row});
      }
      return true;
    };
    block_.sweep(consume, later - facts_.labels.begin());
  }

  void search_nearest(Index begin, Index end, Index most, std::vector<Pair>& found) {
    load(begin, end);
    for (Index anchor = 0; anchor < end - begin; ++anchor) {
      shortlists_[anchor].reset(most, radii_[anchors_.rows[begin + anchor]]);
    }
    block_.sweep([&](Index anchor, const Row* items, Index count) {
      const Row row = anchors_.rows[begin + anchor];
      const Row own = pairing_.labels[row];
      count = measure(row, items, count, [&](Row label) { return label != own; });
      for (Index at = 0; at < count; ++at) shortlists_[anchor].offer({distances_[at], rows_[at]});
      block_.set_reach(anchor, shortlists_[anchor].reach());
      return true;
    });
    for (Index anchor = 0; anchor < end - begin; ++anchor) {
      for (const Neighbor& impostor : shortlists_[anchor].sorted()) {
        found.push_back({anchors_.rows[begin + anchor], impostor.row});
      }
    }
  }

 private:
  void load(Index begin, Index end) {
    block_.load(anchors_, begin, end);
    for (Index at = begin; at < end; ++at) block_.set_reach(at - begin, radii_[anchors_.rows[at]]);
  }

  // Keeps the hits whose label is wanted, and takes their distances from the points as given.
  template <class Wanted>
  Index measure(Row anchor, const Row* items, Index count, Wanted wanted) {
    Index kept = 0;
    for (Index at = 0; at < count; ++at) {
      positions_[kept] = items[at];
      rows_[kept] = panels_.items().rows[items[at]];
      kept += wanted(facts_.labels[items[at]]);
    }
    const Matrix<const T>& points = pairing_.points;
    panels_.kernels().row_distances(points[anchor], points.data, points.cols, rows_.data(), kept,
                                    distances_.data());
    return kept;
  }

  const Pairing<T>& pairing_;
  const T* radii_;
  const Panels<T>& panels_;
  const ItemFacts<T>& facts_;
  const Placed<T>& anchors_;
  Block<T> block_;
  Buffer<Row> positions_;
  Buffer<Row> rows_;
  Buffer<T> distances_;
  Shortlist shortlists_[kMostBlockRows];
};

}  // namespace

template <class T>
std::optional<PairGraph> find_impostors(const Pairing<T>& pairing, const T* radii, Index most,
                                        Index limit, const Team& everyone) {
  const Index n_anchors = pairing.anchors.size;
  const Team team =
      everyone.for_work(sweep_work(n_anchors, pairing.items.size, pairing.points.cols));
  const bool shared = pairing.is_all_against_all();
  const bool both_ways = shared && most >= pairing.items.size;
  Panels<T> panels(pairing.points, pairing.items, n_anchors, team,
                   both_ways ? pairing.labels : nullptr);
  ItemFacts<T> facts;
  for (const Row row : panels.items().rows) {
    facts.labels.push_back(pairing.labels[row]);
    facts.radii.push_back(radii[row]);
  }
  if (both_ways) panels.give_items_reach(facts.radii);
  const Placed<T> others =
      shared ? Placed<T>() : panels.place_anchors(pairing.points, pairing.anchors, team);
  const Placed<T>& anchors = shared ? panels.items() : others;

  std::vector<std::vector<Pair>> lists(ceil_div(n_anchors, block_rows(n_anchors, team)));
  std::atomic<Index> total{0};
  for_each_block(
      n_anchors, team,
      [&] {
        return std::make_unique<ImpostorWorker<T>>(pairing, radii, panels, facts, anchors, team);
      },
      [&](ImpostorWorker<T>& worker, Index begin, Index end) {
        if (total > limit) return;
        std::vector<Pair> found;
        if (both_ways) {
          worker.search_both_ways(begin, end, found);
        } else {
          worker.search_nearest(begin, end, most, found);
        }
        total += static_cast<Index>(found.size());
        found.shrink_to_fit();
        lists[begin / block_rows(n_anchors, team)] = std::move(found);
      });
  if (total > limit) return std::nullopt;
  return PairGraph::canonical(pairing.points.rows, lists, team);
}

template std::optional<PairGraph> find_impostors(const Pairing<float>&, const float*, Index, Index,
                                                 const Team&);
template std::optional<PairGraph> find_impostors(const Pairing<double>&, const double*, Index,
                                                 Index, const Team&);

}  // namespace nearwise
