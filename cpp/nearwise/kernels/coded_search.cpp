#include "nearwise/kernels/coded_search.hpp"

#include <optional>

#include "nearwise/kernels/shortlists.hpp"
#include "nearwise/simd/dispatch.hpp"

namespace nearwise {
namespace {

using simd::kCodeChunkItems;
using simd::kCodeStripRows;

// Enough queries that a chunk of items, once in cache, is used many times.
constexpr Index kMaxBlockQueries = 192;
// With fewer for each worker, reading the items is most of the work, so those are shared out.
constexpr Index kMinBlockQueries = 24;
// A strip scans this many chunks around its own before it joins the rest of its block.
constexpr Index kSeedChunks = 4;

// Queries in the order of the chunks that they fall in.
struct Block {
  Selection rows;
  const Row* start_chunks;
  char* gave_up;
};

// Scans every `n_parts`-th chunk, outwards from the queries' own, so that the radii shrink early.
template <class T>
void scan_part(const Codes<T>& codes, const Block& block, const CodedStrips& strips, Index part,
               Index n_parts, Shortlists<T>& lists, const Team& team) {
  const auto scan = simd::instruction_set().codes->scan;
  simd::CodeHit hits[kCodeStripRows * kCodeChunkItems];
  float no_radii[kCodeChunkItems];
  std::fill_n(no_radii, kCodeChunkItems, -kInfinity<float>);
  const auto visit = [&](Index number, Index own_chunk) {
    const simd::CodedStrip& strip = strips[number];
    const Index first = number * kCodeStripRows;
    const Index chunk = own_chunk * n_parts + part;
    const Index count =
        scan(codes.layout(), strip, lists.radii(first), codes.chunk(chunk), no_radii, hits);
    std::for_each_n(hits, count, [&](simd::CodeHit hit) {
      lists.add(first + hit.row, chunk * kCodeChunkItems + hit.item, hit.distance,
                strip.residuals[hit.row] + hit.item_residual);
    });
  };

  // From here on, chunks are numbered among the part's own.
  const Index n_chunks = ceil_div(codes.n_chunks() - part, n_parts);
  const auto start = [&](Index strip) {
    const Index middle = strip * kCodeStripRows + strips[strip].n_rows / 2;
    return std::min(block.start_chunks[middle] / n_parts, n_chunks - 1);
  };
  std::vector<Index> seeds(strips.size());
  for (Index strip = 0; strip < strips.size(); ++strip) {
    seeds[strip] = std::max<Index>(0, start(strip) - kSeedChunks / 2);
    const Index count = std::min(kSeedChunks, n_chunks - seeds[strip]);
    for (Index step = 0; step < count; ++step)
      visit(strip, seeds[strip] + alternating_index(start(strip) - seeds[strip], step, count));
  }
  const Index middle = start(strips.size() / 2);
  for (Index step = 0; step < n_chunks; ++step) {
    const Index chunk = alternating_index(middle, step, n_chunks);
    for (Index strip = 0; strip < strips.size(); ++strip) {
      if (chunk < seeds[strip] || chunk >= seeds[strip] + kSeedChunks) visit(strip, chunk);
    }
    if (step % 16 == 15) team.check_cancelled();
  }
}

// Each worker scans a part of the items, and the parts' neighbours are merged.
template <class T>
void search_block(const Codes<T>& codes, const SearchTask<T>& task, const Block& block,
                  Index budget, const Team& team) {
  const Index size = block.rows.size;
  const Index n_parts = std::min<Index>(team.size(), codes.n_chunks());
  const CodedStrips strips = codes.encode_queries(task.queries, block.rows);
  std::vector<std::optional<TopKHeap>> found(n_parts * size);
  team.parallel_for_static(n_parts, [&](Index part, int) {
    Shortlists<T> lists(codes, task, block.rows, budget);
    for (Index at = 0; at < size; ++at) lists.start(at, task.radius_sq(block.rows[at]));
    scan_part(codes, block, strips, part, n_parts, lists, team);
    for (Index at = 0; at < size; ++at) {
      if (!lists.gave_up(at)) found[at * n_parts + part] = lists.finish(at);
    }
  });
  for (Index at = 0; at < size; ++at) {
    std::optional<TopKHeap>& merged = found[at * n_parts];
    for (Index part = 1; part < n_parts; ++part) {
      const std::optional<TopKHeap>& other = found[at * n_parts + part];
      if (merged && other) {
        merged->merge(*other);
      } else {
        merged.reset();
      }
    }
    block.gave_up[at] = !merged;
    if (merged) task.finish(block.rows[at], merged->sorted());
  }
}

}  // namespace

template <class T>
std::vector<Row> coded_search(const Codes<T>& codes, const SearchTask<T>& task, Selection queries,
                              Index budget, const Team& full_team) {
  const Team team = full_team.for_work(static_cast<double>(queries.size) *
                                       static_cast<double>(codes.size() * codes.dim()));
  // A strip of queries that are near each other drops more of its tiles.
  std::vector<Row> starts = codes.start_chunks(task.queries, queries, team);
  std::vector<Row> rows = listed({nullptr, queries.size});
  std::stable_sort(rows.begin(), rows.end(), [&](Row a, Row b) { return starts[a] < starts[b]; });
  std::sort(starts.begin(), starts.end());
  for (Row& row : rows) row = queries[row];

  const bool shares_items = queries.size < kMinBlockQueries * team.size();
  const Team outer = shares_items ? team.at_most(1) : team;
  const Team inner = shares_items ? team : team.at_most(1);
  const Index step = round_up(outer.even_step(queries.size, kMaxBlockQueries), kCodeStripRows);
  std::vector<char> gave_up(queries.size);
  outer.parallel_for_ranges(queries.size, step, [&](Index begin, Index end, int) {
    search_block(codes, task, {{&rows[begin], end - begin}, &starts[begin], &gave_up[begin]},
                 budget, inner);
    team.report(begin, queries.size);
  });
  std::vector<Row> unfinished;
  for (Index at = 0; at < queries.size; ++at) {
    if (gave_up[at] != 0) unfinished.push_back(rows[at]);
  }
  return unfinished;
}

template std::vector<Row> coded_search(const Codes<float>&, const SearchTask<float>&, Selection,
                                       Index, const Team&);
template std::vector<Row> coded_search(const Codes<double>&, const SearchTask<double>&, Selection,
                                       Index, const Team&);

}  // namespace nearwise
