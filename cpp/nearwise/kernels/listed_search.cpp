#include "nearwise/kernels/listed_search.hpp"

#include <numeric>

#include "nearwise/simd/dispatch.hpp"

namespace nearwise {
namespace {

// So many items stay in the L1 or L2 cache while every query is compared with them.
constexpr Index kBlockItems = 16;

// Distances in T rule out most items, and the rest are measured exactly.
template <class T>
void scan(const SearchTask<T>& task, Selection queries, Selection items, TopKHeap* heaps,
          const Team& team) {
  using Limits = std::numeric_limits<T>;
  const Index dim = task.points.cols;
  const double shrink = 1 - static_cast<double>(dim + 16) * Limits::epsilon();
  const double underflow = static_cast<double>(dim) * Limits::min();
  const bool is_half = task.points.is_half();
  std::vector<T> widened(is_half ? kBlockItems * dim : 0);
  std::vector<T> asked(items.size > 0 ? queries.size * dim : 0);
  for (Index at = 0; items.size > 0 && at < queries.size; ++at)
    task.queries.copy_row(queries[at], &asked[at * dim]);
  Row in_order[kBlockItems];
  std::iota(in_order, in_order + kBlockItems, 0);

  for (Index first = 0; first < items.size; first += kBlockItems) {
    const Row* block = items.list + first;
    const Index count = std::min(kBlockItems, items.size - first);
    for (Index at = 0; is_half && at < count; ++at)
      task.points.copy_row(block[at], &widened[at * dim]);
    const T* rows = is_half ? widened.data() : task.points.full().data;
    for (Index query = 0; query < queries.size; ++query) {
      T distances[kBlockItems];
      simd::kernels<T>().row_distances(&asked[query * dim], rows, dim, is_half ? in_order : block,
                                       count, distances);
      for (Index at = 0; at < count; ++at) {
        const double bound = shrink * std::min(distances[at], Limits::max()) - underflow;
        if (bound <= heaps[query].radius_sq()) task.offer(queries[query], block[at], heaps[query]);
      }
    }
    if (first % (256 * kBlockItems) == 0) team.check_cancelled();
  }
}

}  // namespace

template <class T>
void listed_search(const SearchTask<T>& task, Selection queries, const std::vector<Row>& items,
                   const Team& full_team) {
  const Index size = select(items).size;
  // Reading a scattered row costs about as much as 16 queries' arithmetic on it.
  const Team team = full_team.for_work(static_cast<double>(size * task.points.cols) *
                                       static_cast<double>(queries.size + 16));
  const Index parts = team.size();
  std::vector<TopKHeap> heaps(parts * queries.size);
  team.parallel_for_static(parts, [&](Index part, int) {
    TopKHeap* own = heaps.data() + part * queries.size;
    for (Index at = 0; at < queries.size; ++at) task.start(queries[at], own[at]);
    const Index begin = part * size / parts;
    scan(task, queries, {items.data() + begin, (part + 1) * size / parts - begin}, own, team);
  });
  for (Index at = 0; at < queries.size; ++at) {
    for (Index part = 1; part < parts; ++part) heaps[at].merge(heaps[part * queries.size + at]);
    task.finish(queries[at], heaps[at].sorted());
  }
}

template void listed_search(const SearchTask<float>&, Selection, const std::vector<Row>&,
                            const Team&);
template void listed_search(const SearchTask<double>&, Selection, const std::vector<Row>&,
                            const Team&);

}  // namespace nearwise
