#include "nearwise/kernels/coded_search.hpp"
#include "nearwise/kernels/shortlists.hpp"
#include "nearwise/simd/dispatch.hpp"

namespace nearwise {
namespace {

using simd::kCodeChunkItems;
using simd::kCodeStripRows;

// So many chunks are a whole number of strips, and use each chunk of items many times.
constexpr Index kQueryChunks = 3;
// A block's leading stages should stay in cache while another's queries pass them.
constexpr Index kMaxBlockChunks = 64;
// Enough that workers seldom wait for the last task of a round.
constexpr Index kMinTasksPerWorker = 4;

struct Chunks {
  Index begin;
  Index end;
};

template <class T>
class Join {
 public:
  Join(const Codes<T>& codes, Shortlists<T>& lists, const Team& team)
      : codes_(codes), lists_(lists), team_(team) {}

  // The two blocks are the same, or `queries` comes first.
  void scan(Chunks queries, Chunks items) {
    const auto for_each_group = [&](auto visit) {
      for (Index begin = queries.begin; begin < queries.end; begin += kQueryChunks)
        visit(Chunks{begin, std::min(queries.end, begin + kQueryChunks)});
    };
    // So that no item still has an infinite radius when a far query comes to it.
    if (queries.begin == items.begin) for_each_group([&](Chunks own) { scan_group(own, own); });
    for_each_group(
        [&](Chunks own) { scan_group(own, {std::max(own.end, items.begin), items.end}); });
  }

 private:
  void scan_group(Chunks queries, Chunks items) {
    if (items.begin == items.end) return;
    const Index first = queries.begin * kCodeChunkItems;
    const Index size = std::min(codes_.size(), queries.end * kCodeChunkItems) - first;
    CodedStrips strips(codes_.layout(), size);
    for (Index at = 0; at < size; ++at)
      strips.load(at, codes_.chunk(queries.begin + at / kCodeChunkItems), at % kCodeChunkItems);
    for (Index chunk = items.begin; chunk < items.end; ++chunk) {
      for (Index strip = 0; strip < strips.size(); ++strip)
        scan(strips[strip], first + strip * kCodeStripRows, chunk);
    }
    team_.check_cancelled();
  }

  void scan(const simd::CodedStrip& strip, Index first_query, Index chunk) {
    const Index first_item = chunk * kCodeChunkItems;
    if (first_item + kCodeChunkItems <= first_query) return;
    const Index count = kernels_.scan(codes_.layout(), strip, lists_.radii(first_query),
                                      codes_.chunk(chunk), lists_.radii(first_item), hits_);
    std::for_each_n(hits_, count, [&](simd::CodeHit hit) {
      const Index query = first_query + hit.row;
      const Index item = first_item + hit.item;
      const float error = strip.residuals[hit.row] + hit.item_residual;
      if (query <= item) lists_.add(query, item, hit.distance, error);
      if (query < item && item < codes_.size()) lists_.add(item, query, hit.distance, error);
    });
  }

  const Codes<T>& codes_;
  const simd::CodeKernels& kernels_ = *simd::instruction_set().codes;
  Shortlists<T>& lists_;
  const Team& team_;
  simd::CodeHit hits_[kCodeStripRows * kCodeChunkItems];
};

// Round r joins block b with block b ^ r. No two tasks of a round share a block, so they need no
// lock, and blocks that are near in the tree meet first, so the radii shrink early.
template <class T>
void scan_all_pairs(const Codes<T>& codes, Shortlists<T>& lists, const Team& team) {
  Index n_blocks = 1;
  while (n_blocks * kMaxBlockChunks < codes.n_chunks() ||
         (n_blocks < 2 * kMinTasksPerWorker * team.size() && 2 * n_blocks <= codes.n_chunks())) {
    n_blocks *= 2;
  }
  const auto chunks = [&](Index block) {
    return Chunks{block * codes.n_chunks() / n_blocks, (block + 1) * codes.n_chunks() / n_blocks};
  };
  for (Index round = 0; round < n_blocks; ++round) {
    team.parallel_for(n_blocks, [&](Index block, int) {
      if (block <= (block ^ round))
        Join(codes, lists, team).scan(chunks(block), chunks(block ^ round));
    });
    team.report(round + 1, n_blocks);
  }
}

}  // namespace

template <class T>
std::vector<Row> coded_join(const Codes<T>& codes, const SearchTask<T>& task, Index budget,
                            const Team& team) {
  const Selection items = select(codes.items());
  const auto for_copies = [&](Index position, auto visit) {
    task.duplicates.visit_equal_rows(items[position], [&](Row row) { return visit(row), true; });
  };
  Shortlists<T> lists(codes, task, items, budget);
  for (Index at = 0; at < items.size; ++at) {
    double radius_sq = 0;
    for_copies(at, [&](Row row) { radius_sq = std::max(radius_sq, task.radius_sq(row)); });
    lists.start(at, radius_sq);
  }
  scan_all_pairs(codes, lists, team);

  std::vector<Row> unfinished;
  for (Index at = 0; at < items.size; ++at) {
    if (lists.gave_up(at)) for_copies(at, [&](Row row) { unfinished.push_back(row); });
  }
  team.parallel_for_ranges(items.size, kCodeChunkItems, [&](Index begin, Index end, int) {
    for (Index at = begin; at < end; ++at) {
      if (lists.gave_up(at)) continue;
      TopKHeap heap = lists.finish(at);
      const std::vector<Neighbor>& found = heap.sorted();
      for_copies(at, [&](Row row) { task.finish(row, found); });
    }
  });
  return unfinished;
}

template std::vector<Row> coded_join(const Codes<float>&, const SearchTask<float>&, Index,
                                     const Team&);
template std::vector<Row> coded_join(const Codes<double>&, const SearchTask<double>&, Index,
                                     const Team&);

}  // namespace nearwise
