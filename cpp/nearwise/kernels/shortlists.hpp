// What a search through the int8 filter does with its hits. They wait with a lower and an upper
// bound each, and only those that the others' upper bounds cannot rule out are measured.
#pragma once

#include <functional>
#include <utility>

#include "nearwise/kernels/search_task.hpp"
#include "nearwise/sweep/codes.hpp"

namespace nearwise {

// One for each of some queries, numbered from 0. Threads may work on different ones.
template <class T>
class Shortlists {
 public:
  // A query is given up once more than `budget` items have been measured for it in vain.
  Shortlists(const Codes<T>& codes, const SearchTask<T>& task, Selection queries, Index budget)
      : codes_(codes),
        task_(task),
        queries_(queries),
        budget_(budget),
        capacity_(
            std::clamp<Index>(kMaxWaiting / queries.size, 16, is_deep() ? 16 : 4 * task.k() + 32)),
        states_(queries.size),
        radii_(round_up(queries.size, simd::kCodeChunkItems), 0) {}

  void start(Index query, double radius_sq) {
    states_[query].heap.reset(task_.depth(), radius_sq);
    radii_[query] = codes_.radius(radius_sq);
  }

  // In the codes' units, from one query on.
  const float* radii(Index query) const { return &radii_[query]; }
  bool gave_up(Index query) const { return states_[query].wasted > budget_; }

  // `distance` is that between the codes, and `error` the sum of both residuals.
  void add(Index query, Index position, float distance, float error) {
    // A chunk from a damaged file may have hits where it has no items.
    if (!(distance - error <= radii_[query]) || position >= codes_.size() || gave_up(query)) return;
    const Row item = codes_.items()[position];
    if (!task_.wants(item)) return;
    if (distance + error < radii_[query] && !is_deep()) add_upper_bound(query, distance + error);
    std::vector<Candidate>& waiting = states_[query].waiting;
    if (waiting.size() == waiting.capacity()) waiting.reserve(grown(waiting.size(), capacity_));
    waiting.push_back({distance - error, distance, item});
    if (static_cast<Index>(waiting.size()) < capacity_) return;
    drop_beyond_radius(query, 0);
    if (4 * static_cast<Index>(waiting.size()) > 3 * capacity_) measure(query);
    // A scan then takes the query's residual from the item's, and next to nothing passes.
    if (gave_up(query)) radii_[query] = -error;
  }

  // The neighbours found, which are all of them unless the query was given up.
  TopKHeap finish(Index query) {
    measure(query);
    return std::exchange(states_[query], {}).heap;
  }

 private:
  // In all the lists. With more queries each list is shorter, and so more items are measured.
  static constexpr Index kMaxWaiting = Index{1} << 24;
  static constexpr Index kPrefetchedRows = 3;

  struct Candidate {
    float lower;
    float estimate;
    Row item;
  };
  struct State {
    TopKHeap heap;
    std::vector<Candidate> waiting;
    std::vector<float> uppers;  // the least upper bounds; once enough, descending and padded
    Index wasted = 0;  // not counting items that lengthened the result, which any route measures
  };

  // Then no upper bounds are kept, and a row is measured while it is in cache for the other
  // queries.
  bool is_deep() const { return task_.depth() > kMaxHeapSize; }

  void shrink_radius(Index query, float radius) { radii_[query] = std::min(radii_[query], radius); }

  // Most lists of a search by radius stay short, and the others should take few steps to grow.
  static Index grown(std::size_t size, Index most) {
    return std::min(most, 8 * static_cast<Index>(size) + 2);
  }

  void add_upper_bound(Index query, float upper) {
    std::vector<float>& uppers = states_[query].uppers;
    const Index count = round_up(task_.depth(), 4);
    if (static_cast<Index>(uppers.size()) > count) {
      // An insertion that the compiler vectorises. A heap's branches would be mispredicted.
      for (Index at = 0; at < count; ++at)
        uppers[at] = std::min(uppers[at], std::max(uppers[at + 1], upper));
    } else {
      if (uppers.size() == uppers.capacity()) uppers.reserve(grown(uppers.size(), count + 1));
      uppers.push_back(upper);
      if (static_cast<Index>(uppers.size()) < task_.depth()) return;
      std::sort(uppers.begin(), uppers.end(), std::greater<>());
      uppers.reserve(count + 1);
      uppers.resize(count + 1, -kInfinity<float>);
    }
    shrink_radius(query, uppers.front());
  }

  void drop_beyond_radius(Index query, Index first) {
    std::vector<Candidate>& waiting = states_[query].waiting;
    Index kept = 0;
    for (auto at = waiting.begin() + first; at != waiting.end(); ++at) {
      const Candidate candidate = *at;
      waiting[kept] = candidate;
      kept += candidate.lower <= radii_[query];
    }
    waiting.resize(kept);
  }

  // Puts first as many of the nearest candidates as the result has room for, and counts them.
  Index select_nearest(Index query) {
    std::vector<Candidate>& waiting = states_[query].waiting;
    const Index count = std::min(task_.depth(), static_cast<Index>(waiting.size()));
    std::nth_element(
        waiting.begin(), waiting.begin() + count, waiting.end(),
        [](const Candidate& a, const Candidate& b) { return a.estimate < b.estimate; });
    return count;
  }

  // The likeliest come first, since their distances rule out most of the others.
  void measure(Index query) {
    State& state = states_[query];
    drop_beyond_radius(query, 0);
    for (const bool is_rest : {false, true}) {
      const Index count =
          is_rest ? static_cast<Index>(state.waiting.size()) : select_nearest(query);
      for (Index at = 0, n_fetched = 1; at < count; ++at) {
        for (; n_fetched < std::min(count, at + kPrefetchedRows); ++n_fetched)
          task_.points.prefetch_row(state.waiting[n_fetched].item);
        const std::size_t size = state.heap.size();
        task_.offer(queries_[query], state.waiting[at].item, state.heap);
        state.wasted += state.heap.size() == size;
      }
      shrink_radius(query, codes_.radius(state.heap.radius_sq()));
      drop_beyond_radius(query, count);
    }
  }

  const Codes<T>& codes_;
  const SearchTask<T>& task_;
  Selection queries_;
  Index budget_;
  Index capacity_;
  std::vector<State> states_;
  Buffer<float> radii_;
};

}  // namespace nearwise
