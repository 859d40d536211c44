#include "nearwise/kernels/cluster_neighbors.hpp"

#include "nearwise/kernels/neighbors.hpp"

namespace nearwise {
namespace {

// Longer lists need fewer searches, but more measuring after each merge.
constexpr Index kSearchedCandidates = 8;
// A scan costs far more than a search does for each cluster, so its list is to last longer.
constexpr Index kScannedCandidates = 32;
// A search copies the means of this many clusters at a time.
constexpr Index kMaxQueries = 16384;

// The dissimilarity as a squared distance plus a term for the query. An axis of negative sign has
// -(a - b)² = (-a - b)² - 2a² - 2b², and an item's offset is the square of one more coordinate.
class EuclideanForm {
 public:
  EuclideanForm(Clusters& clusters, const std::vector<Row>& open)
      : clusters_(clusters), is_signed_(clusters.has_negative_signs()) {
    const Matrix<double> means = clusters.means();
    for (const Row id : open) least_ = std::min(least_, means[id][clusters.dim()] = offset(id));
    is_symmetric_ = !is_signed_;
    for (const Row id : open) {
      double& last = means[id][clusters.dim()];
      last = std::sqrt(last - least_);
      is_symmetric_ &= last == 0;
    }
  }

  // Whether the items are their own queries.
  bool is_symmetric() const { return is_symmetric_; }

  void write_query(Row id, double* to) const {
    const double* mean = clusters_.means()[id];
    *std::transform(mean, mean + clusters_.dim(), clusters_.signs(), to,
                    [](double value, double sign) { return sign < 0 ? -value : value; }) = 0;
  }

  double lower_bound(Row id, double distance) const {
    return distance + (offset(id) + least_) - rounding(id, distance);
  }
  // Every item within the height is strictly inside this.
  double radius_sq(Row id, double height) const {
    const double distance = std::max(height - (offset(id) + least_), 0.0);
    return distance + rounding(id, distance) + std::numeric_limits<double>::min();
  }

 private:
  double offset(Row id) const {
    double total = clusters_.offset(id);
    const double* mean = clusters_.means()[id];
    for (Index axis = 0; is_signed_ && axis < clusters_.dim(); ++axis)
      total -= clusters_.signs()[axis] < 0 ? 2 * mean[axis] * mean[axis] : 0;
    return total;
  }

  double rounding(Row id, double distance) const {
    const double sizes =
        distance + std::abs(offset(id)) + std::abs(clusters_.offset(id)) + std::abs(least_);
    return 8 * static_cast<double>(clusters_.dim() + 16) * std::numeric_limits<double>::epsilon() *
           sizes;
  }

  const Clusters& clusters_;
  bool is_signed_;
  bool is_symmetric_;
  double least_ = kInfinity<double>;
};

}  // namespace

void ClusterNeighbors::sort_and_trim(List& list, std::size_t longest) const {
  std::vector<Neighbor>& candidates = list.candidates;
  std::sort(candidates.begin(), candidates.end());
  while (!candidates.empty() &&
         (candidates.back().distance > max_height_ || list.bound < candidates.back())) {
    candidates.pop_back();
  }
  if (candidates.size() <= longest) return;
  list.bound = candidates[longest];
  candidates.resize(longest);
}

// Replaces candidates that were merged by their clusters, and measures what has changed.
void ClusterNeighbors::refresh(Row id) {
  List& list = lists_[id];
  std::vector<Neighbor>& candidates = list.candidates;
  const auto is_stale = [&](Row row) {
    return std::max(lists_[row].changed, list.changed) > list.measured;
  };
  const auto is_valid = [&](Neighbor each) {
    return clusters_.is_open(each.row) && !is_stale(each.row);
  };
  if (std::all_of(candidates.begin(), candidates.end(), is_valid)) return;

  for (Neighbor& each : candidates) each.row = clusters_.containing(each.row);
  std::sort(candidates.begin(), candidates.end(),
            [](Neighbor a, Neighbor b) { return a.row < b.row; });
  std::size_t kept = 0;
  for (const Neighbor each : candidates) {
    const bool is_repeat = kept > 0 && candidates[kept - 1].row == each.row;
    if (!is_repeat && each.row != id && clusters_.is_open(each.row)) candidates[kept++] = each;
  }
  candidates.resize(kept);
  for (Neighbor& each : candidates) {
    if (is_stale(each.row)) each.distance = clusters_.dissimilarity(id, each.row);
  }
  list.measured = n_merges_;
  sort_and_trim(list, kScannedCandidates);
}

std::optional<Neighbor> ClusterNeighbors::nearest(Row id) {
  refresh(id);
  const List& list = lists_[id];
  if (!list.candidates.empty()) return list.candidates.front();
  if (list.bound.distance == kInfinity<double>) return list.bound;
  return std::nullopt;
}

Neighbor ClusterNeighbors::scan(Row id, const Team& full_team) {
  const Selection open = select(clusters_.open());
  const Team team =
      full_team.for_work(8.0 * static_cast<double>(open.size * (clusters_.dim() + 8)));
  std::vector<TopKHeap> heaps(team.size());
  team.parallel_for_static(team.size(), [&](Index part, int) {
    heaps[part].reset(kScannedCandidates, std::nextafter(max_height_, kInfinity<double>));
    for (Index at = part * open.size / team.size(); at < (part + 1) * open.size / team.size();
         ++at) {
      if (open[at] != id) heaps[part].push({clusters_.dissimilarity(id, open[at]), open[at]});
    }
  });
  for (Index part = 1; part < team.size(); ++part) heaps[0].merge(heaps[part]);
  List& list = lists_[id];
  list.candidates = heaps[0].sorted();
  const bool is_full = list.candidates.size() == kScannedCandidates;
  list.bound = is_full ? list.candidates.back() : Neighbor{kInfinity<double>, -1};
  list.measured = n_merges_;
  return list.candidates.empty() ? list.bound : list.candidates.front();
}

void ClusterNeighbors::search(const std::vector<Row>& ids, const std::vector<Row>& open,
                              const Team& team) {
  const EuclideanForm form(clusters_, open);
  const Matrix<const double> means = clusters_.means();
  const Searcher<double> searcher(means, select(open), select(ids).size, team);
  const bool is_join = form.is_symmetric() && ids.size() == open.size();
  const Index step = is_join ? select(ids).size : kMaxQueries;
  // The last one found sets the bound, and a query that is not a self-join's also finds itself.
  const Index depth = kSearchedCandidates + (is_join ? 1 : 2);

  for (Index first = 0; first < select(ids).size; first += step) {
    const Selection some{&ids[first], std::min(step, select(ids).size - first)};
    const Selection places = is_join ? some : Selection{nullptr, some.size};
    const Index n_places = is_join ? means.rows : some.size;
    Buffer<double> queries(is_join ? 0 : n_places * means.cols);
    std::vector<double> radii_sq(n_places);
    const auto for_each_query = [&](auto visit) {
      team.for_work(64.0 * static_cast<double>(some.size * means.cols))
          .parallel_for_ranges(some.size, 256, [&](Index begin, Index end, int) {
            for (Index at = begin; at < end; ++at) visit(some[at], places[at]);
          });
    };
    for_each_query([&](Row id, Index place) {
      if (!is_join) form.write_query(id, &queries[place * means.cols]);
      radii_sq[place] = form.radius_sq(id, max_height_);
    });

    std::vector<std::vector<Neighbor>> found(n_places);
    const Matrix<const double> asked{is_join ? means.data : queries.data(), n_places, means.cols};
    const auto share = [&](Index count) {
      return static_cast<double>(count) / static_cast<double>(ids.size());
    };
    searcher.search({asked, is_join, {}, {found.data(), depth}, radii_sq.data()}, places,
                    team.for_progress(share(first), share(first + some.size)));

    for_each_query([&](Row id, Index place) {
      List& list = lists_[id];
      list.candidates = std::move(found[place]);
      list.bound = {kInfinity<double>, -1};
      if (static_cast<Index>(list.candidates.size()) == depth) {
        list.bound.distance = form.lower_bound(id, list.candidates.back().distance);
        list.candidates.pop_back();
      }
      const auto is_self = [&](Neighbor each) { return each.row == id; };
      list.candidates.erase(std::remove_if(list.candidates.begin(), list.candidates.end(), is_self),
                            list.candidates.end());
      for (Neighbor& each : list.candidates) each.distance = clusters_.dissimilarity(id, each.row);
      list.measured = n_merges_;
      sort_and_trim(list, kScannedCandidates);
    });
  }
}

// What neither part listed is at least as far as the mean of their bounds.
void ClusterNeighbors::merge(Row removed, Row kept) {
  const List other = std::exchange(lists_[removed], {});
  List& list = lists_[kept];
  const double lower = std::min(list.bound.distance, other.bound.distance);
  double bound = lower;
  if (std::isfinite(lower)) {
    const bool is_own = lower == list.bound.distance;
    const double higher = std::min(max_height_, (is_own ? other : list).bound.distance);
    const double fraction =
        clusters_.size(is_own ? removed : kept) / (clusters_.size(removed) + clusters_.size(kept));
    // A little less, for rounding.
    bound += (1 - 1e-6) * fraction * (higher - lower) - 1e-13 * std::abs(lower);
  }
  list.bound = {bound, -1};
  list.candidates.insert(list.candidates.end(), other.candidates.begin(), other.candidates.end());
  list.changed = ++n_merges_;
  clusters_.merge(removed, kept);
}

}  // namespace nearwise
