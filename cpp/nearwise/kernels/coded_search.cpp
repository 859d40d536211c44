#include "nearwise/kernels/coded_search.hpp"

#include <numeric>

namespace nearwise {
namespace {

// Enough queries that a chunk of items, once in cache, is used many times.
constexpr Index kMaxBlockQueries = 192;
// With fewer for each worker, reading the items is most of the work, so those are shared out.
constexpr Index kMinBlockQueries = 24;

// A step that visits all of 0..count - 1 and spreads its visits evenly. In their own order, sorted
// items could come ever nearer to a query, and each would have to be measured.
Index golden_step(Index count) {
  auto step = static_cast<Index>(0.618 * static_cast<double>(count));
  while (std::gcd(step, count) != 1) ++step;
  return step;
}

// A block of queries against some of the chunks.
template <class T>
class Scan {
 public:
  Scan(const Codes<T>& codes, const SearchTask<T>& task, Selection queries, Index budget)
      : codes_(codes),
        task_(task),
        rows_(queries),
        budget_(budget),
        coded_(codes.encode_queries(task.queries, queries)),
        states_(queries.size) {
    for (Index query = 0; query < queries.size; ++query) {
      task.start(queries[query], states_[query].heap);
      update_reach(query);
    }
  }

  void run(Index first_chunk, Index n_chunks, const Team& team) {
    const Index step = golden_step(n_chunks);
    for (Index visit = 0; visit < n_chunks && n_given_up_ < rows_.size; ++visit) {
      scan(codes_.chunk(first_chunk + visit * step % n_chunks));
      if (visit % 16 == 15) team.check_cancelled();
    }
    for (Index query = 0; query < rows_.size; ++query) measure(query);
  }

  bool gave_up(Index query) const { return states_[query].measured > budget_; }
  TopKHeap& heap(Index query) { return states_[query].heap; }

 private:
  struct State {
    TopKHeap heap;
    std::vector<Neighbor> waiting;  // with lower bounds for distances
    Index measured = 0;  // not counting those that lengthened the result, as any route's would
  };

  void scan(const simd::CodedChunk& chunk) {
    const simd::CodeKernels& kernels = codes_.kernels();
    simd::CodeHit hits[simd::kCodeStripRows][simd::kCodeChunkItems];
    Index counts[simd::kCodeStripRows];
    for (Index first = 0; first < rows_.size; first += simd::kCodeStripRows) {
      const Index size = std::min(simd::kCodeStripRows, rows_.size - first);
      kernels.scan(&coded_.queries[first], size, chunk, &hits[0][0], counts);
      for (Index at = 0; at < size; ++at) {
        if (counts[at] > 0 && !gave_up(first + at)) add_hits(first + at, hits[at], counts[at]);
      }
    }
  }

  // Hits wait until there are many, since the best few of them then rule out the rest.
  void add_hits(Index query, const simd::CodeHit* hits, Index count) {
    std::vector<Neighbor>& waiting = states_[query].waiting;
    std::for_each_n(hits, count, [&](simd::CodeHit hit) {
      const Row item = codes_.items()[hit.item];
      if (task_.wants(item))
        waiting.push_back({codes_.lower_bound(hit, coded_.residuals[query]), item});
    });
    if (static_cast<Index>(waiting.size()) >= 4 * task_.k() + 64) measure(query);
  }

  void measure(Index query) {
    if (gave_up(query)) return;
    State& state = states_[query];
    std::vector<Neighbor>& waiting = state.waiting;
    const auto is_further = [](const Neighbor& a, const Neighbor& b) {
      return a.distance > b.distance;
    };
    std::make_heap(waiting.begin(), waiting.end(), is_further);
    while (!waiting.empty() && waiting.front().distance <= state.heap.radius_sq()) {
      const std::size_t size = state.heap.size();
      task_.offer(rows_[query], waiting.front().row, state.heap);
      state.measured += state.heap.size() == size;
      std::pop_heap(waiting.begin(), waiting.end(), is_further);
      waiting.pop_back();
    }
    waiting.clear();
    n_given_up_ += gave_up(query);
    update_reach(query);
  }

  void update_reach(Index query) {
    coded_.queries[query].reach =
        gave_up(query) ? 0 : codes_.reach(heap(query).radius_sq(), coded_.residuals[query]);
  }

  const Codes<T>& codes_;
  const SearchTask<T>& task_;
  Selection rows_;
  Index budget_;
  CodedQueries coded_;
  std::vector<State> states_;
  Index n_given_up_ = 0;
};

// Each worker scans a part of the items, and the parts' neighbours are merged.
template <class T>
void search_block(const Codes<T>& codes, const SearchTask<T>& task, Selection queries, Index budget,
                  char* gave_up, const Team& team) {
  const Index step = ceil_div(codes.n_chunks(), team.size());
  std::vector<std::unique_ptr<Scan<T>>> parts(ceil_div(codes.n_chunks(), step));
  team.parallel_for_static(static_cast<Index>(parts.size()), [&](Index part, int) {
    parts[part] = std::make_unique<Scan<T>>(codes, task, queries, budget);
    parts[part]->run(part * step, std::min(step, codes.n_chunks() - part * step), team);
  });
  for (Index query = 0; query < queries.size; ++query) {
    TopKHeap& heap = parts[0]->heap(query);
    for (const auto& part : parts) {
      if (part->gave_up(query)) gave_up[query] = 1;
      if (part != parts[0]) heap.merge(part->heap(query));
    }
    task.finish(queries[query], heap);
  }
}

}  // namespace

template <class T>
std::vector<Row> coded_search(const Codes<T>& codes, const SearchTask<T>& task,
                              const std::vector<Row>& queries, Index budget,
                              const Team& full_team) {
  const Index n_queries = select(queries).size;
  const Team team =
      full_team.for_work(static_cast<double>(n_queries) *
                         static_cast<double>(select(codes.items()).size * codes.dim()));
  const bool shares_items = n_queries < kMinBlockQueries * team.size();
  const Team outer = shares_items ? team.at_most(1) : team;
  const Team inner = shares_items ? team : team.at_most(1);
  const Index step = round_up(outer.even_step(n_queries, kMaxBlockQueries), simd::kCodeStripRows);

  std::vector<char> gave_up(n_queries);
  outer.parallel_for_ranges(n_queries, step, [&](Index begin, Index end, int) {
    search_block(codes, task, {&queries[begin], end - begin}, budget, &gave_up[begin], inner);
  });
  std::vector<Row> unfinished;
  for (Index at = 0; at < n_queries; ++at) {
    if (gave_up[at] != 0) unfinished.push_back(queries[at]);
  }
  return unfinished;
}

template std::vector<Row> coded_search(const Codes<float>&, const SearchTask<float>&,
                                       const std::vector<Row>&, Index, const Team&);
template std::vector<Row> coded_search(const Codes<double>&, const SearchTask<double>&,
                                       const std::vector<Row>&, Index, const Team&);

}  // namespace nearwise
