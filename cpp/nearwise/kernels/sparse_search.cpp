#include "nearwise/kernels/sparse_search.hpp"

#include "nearwise/kernels/top_k_heap.hpp"

namespace nearwise {
namespace {

constexpr Index kQueriesPerTask = 16;

void add_products(SparseLines queries, Index query, SparseLines postings, float* sums) {
  for (auto entry = queries.starts[query]; entry < queries.starts[query + 1]; ++entry) {
    const Row column = queries.indices[entry];
    const float value = queries.values[entry];
    for (auto at = postings.starts[column]; at < postings.starts[column + 1]; ++at) {
      sums[postings.indices[at]] += value * postings.values[at];
    }
  }
}

}  // namespace

void largest_products(SparseLines queries, SparseLines postings, Index n_items,
                      Matrix<float> products, Matrix<Row> items, const Team& team) {
  std::vector<std::vector<float>> sums_by_worker(team.size());
  team.parallel_for_ranges(products.rows, kQueriesPerTask, [&](Index begin, Index end, int worker) {
    std::vector<float>& sums = sums_by_worker[worker];
    TopKHeap heap;
    for (Index query = begin; query < end; ++query) {
      sums.assign(n_items, 0);
      add_products(queries, query, postings, sums.data());
      heap.reset(products.cols);
      float least = -kInfinity<float>;
      for (Index item = 0; item < n_items; ++item) {
        if (sums[item] > least && heap.push({-sums[item], static_cast<Row>(item)})) {
          least = static_cast<float>(-heap.radius_sq());
        }
      }
      // A sum that is NaN never enters, and leaves its place unfilled.
      std::fill_n(products[query], products.cols, -kInfinity<float>);
      std::fill_n(items[query], items.cols, -1);
      Index rank = 0;
      for (const Neighbor& found : heap.sorted()) {
        products[query][rank] = static_cast<float>(-found.distance);
        items[query][rank++] = found.row;
      }
    }
  });
}

}  // namespace nearwise
