// Average linkage is reducible: a merge brings no cluster nearer to another than both parts were.
// So clusters that are each other's nearest may merge in any order, and give the greedy tree.
#include "nearwise/kernels/linkage.hpp"

#include <numeric>
#include <tuple>

#include "nearwise/kernels/cluster_neighbors.hpp"

namespace nearwise {
namespace {

// A search costs about as much as this many scans for one cluster, and one more for so many
// queries.
constexpr Index kScansPerSearch = 96;
constexpr Index kQueriesPerScan = 32;
constexpr Index kBackOff = 8;

struct Merge {
  Row first;
  Row second;
  double height;
};

// Each round searches for the clusters whose nearest is unknown, and then makes every merge that
// their lists of neighbours can prove.
class Rounds {
 public:
  Rounds(Clusters& clusters, double max_height, const Team& team)
      : clusters_(clusters),
        neighbors_(clusters, max_height),
        max_height_(max_height),
        team_(team),
        states_(clusters.n_points()) {}

  std::vector<Merge> run(double share_of_a_search) {
    merge_copies();
    double done = 0;
    Index quota = 0;
    for (std::vector<Row> open = clusters_.open(); open.size() > 1; open = clusters_.open()) {
      std::vector<Row> unknown;
      std::copy_if(open.begin(), open.end(), std::back_inserter(unknown),
                   [&](Row id) { return !neighbors_.nearest(id); });
      const double share = (1 - done) * share_of_a_search * static_cast<double>(unknown.size()) /
                           static_cast<double>(open.size());
      const Index due = kScansPerSearch + select(unknown).size / kQueriesPerScan;
      if (select(unknown).size > due)
        neighbors_.search(unknown, open, team_.for_progress(done, done + share));
      done += share;

      // Ties and hubs can leave a search with little to show. Scans then make up the merges that
      // repay it, which keeps the time quadratic. While that lasts, they do ever more.
      const Index before = n_settled();
      follow_chains(open, false, [] { return true; });
      quota = n_settled() - before >= due ? 0 : std::max(due, kBackOff * quota);
      follow_chains(open, true, [&] { return n_settled() - before < quota; });
    }
    return std::move(merges_);
  }

 private:
  enum class State : std::uint8_t { kFree, kInChain, kBlocked };

  Index n_settled() const { return static_cast<Index>(merges_.size()) + clusters_.n_closed(); }

  void merge_copies() {
    for (const auto& [row, copy] : clusters_.copies(team_)) {
      const double height = clusters_.dissimilarity(row, copy);
      if (height <= max_height_) merge(row, copy, height);
    }
  }

  void merge(Row first, Row second, double height) {
    merges_.push_back({std::min(first, second), std::max(first, second), height});
    neighbors_.merge(merges_.back().first, merges_.back().second);
  }

  template <class GoesOn>
  void follow_chains(const std::vector<Row>& starts, bool may_scan, GoesOn goes_on) {
    for (const Row id : starts) states_[id] = State::kFree;
    for (auto at = starts.begin(); at != starts.end() && goes_on(); ++at) {
      while (clusters_.is_open(*at) && states_[*at] == State::kFree && goes_on())
        follow_chain(*at, may_scan, goes_on);
    }
  }

  // The nearest-neighbour chain: follows nearest neighbours until two clusters are each other's.
  template <class GoesOn>
  void follow_chain(Row start, bool may_scan, GoesOn goes_on) {
    chain_.assign(1, start);
    while (!chain_.empty() && goes_on()) {
      if (++n_steps_ % 256 == 0) team_.check_cancelled();
      const Row tip = chain_.back();
      states_[tip] = State::kInChain;
      std::optional<Neighbor> next = neighbors_.nearest(tip);
      if (!next && may_scan) next = neighbors_.scan(tip, team_);
      if (!next || (next->row >= 0 && is_blocked(next->row, tip))) break;
      if (next->row < 0) {
        clusters_.close(tip);
        chain_.pop_back();
      } else if (states_[next->row] != State::kInChain) {
        chain_.push_back(next->row);
      } else {
        // `next` is the cluster before the tip, unless rounding broke a tie for an earlier one.
        while (states_[next->row] == State::kInChain) {
          states_[chain_.back()] = State::kFree;
          chain_.pop_back();
        }
        merge(tip, next->row, next->distance);
      }
    }
    for (const Row id : chain_) states_[id] = State::kBlocked;
  }

  // Whether a chain from `id` would end at a cluster whose nearest is unknown.
  bool is_blocked(Row id, Row before) {
    if (states_[id] != State::kBlocked) return false;
    const std::optional<Neighbor> next = neighbors_.nearest(id);
    return !next || next->row != before;
  }

  Clusters& clusters_;
  ClusterNeighbors neighbors_;
  double max_height_;
  const Team& team_;
  std::vector<State> states_;
  std::vector<Row> chain_;
  std::vector<Merge> merges_;
  Index n_steps_ = 0;
};

std::vector<std::array<double, 4>> numbered(const std::vector<Merge>& merges, Index n_points) {
  std::vector<std::array<double, 4>> tree;
  std::vector<Index> parents(n_points + merges.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root = [&](Index node) {
    while (parents[node] != node) node = parents[node] = parents[parents[node]];
    return node;
  };
  const auto size = [&](Index node) { return node < n_points ? 1 : tree[node - n_points][3]; };
  for (const Merge& merge : merges) {
    const Index first = root(merge.first);
    const Index second = root(merge.second);
    parents[first] = parents[second] = n_points + static_cast<Index>(tree.size());
    tree.push_back({static_cast<double>(std::min(first, second)),
                    static_cast<double>(std::max(first, second)), merge.height,
                    size(first) + size(second)});
  }
  return tree;
}

}  // namespace

std::vector<std::array<double, 4>> average_linkage(Matrix<const double> points, const double* signs,
                                                   const double* offsets, double max_height,
                                                   const Team& team) {
  Clusters clusters(points, signs, offsets, team);
  // For the progress that is reported. Under a threshold, the first search is most of the work.
  const double share_of_a_search = max_height < kInfinity<double> ? 0.8 : 0.3;
  std::vector<Merge> merges = Rounds(clusters, max_height, team).run(share_of_a_search);
  std::sort(merges.begin(), merges.end(), [](const Merge& a, const Merge& b) {
    return std::tie(a.height, a.first, a.second) < std::tie(b.height, b.first, b.second);
  });
  return numbered(merges, points.rows);
}

}  // namespace nearwise
