// The search among sparse rows.
#include "arguments.hpp"
#include "nearwise/kernels/sparse_search.hpp"

namespace nearwise::bindings {
namespace {

SparseLines sparse_lines(const Array<std::int64_t>& starts, const Array<Row>& indices,
                         const Array<float>& data, Index end, const char* name) {
  const std::int64_t* first = values(starts, name);
  const std::int64_t* last = first + starts.size();
  require(first != last && *first == 0 && last[-1] == indices.size() && std::is_sorted(first, last),
          name, "must have starts that run from 0 to the number of entries");
  return {first, numbers_below(end, indices, name), values(data, name, indices.size())};
}

}  // namespace

void bind_sparse(py::module_& module) {
  module.def(
      "largest_products",
      [](const Array<std::int64_t>& query_starts, const Array<Row>& columns,
         const Array<float>& query_values, const Array<std::int64_t>& column_starts,
         const Array<Row>& items, const Array<float>& item_values, Row n_items, Index k,
         int threads) {
        require(k >= 1 && k <= n_items, "k", "must be between 1 and the number of items");
        const auto postings = sparse_lines(column_starts, items, item_values, n_items, "items");
        const auto queries =
            sparse_lines(query_starts, columns, query_values, column_starts.size() - 1, "queries");
        Array<float> products({query_starts.size() - 1, k});
        Array<Row> found({query_starts.size() - 1, k});
        const auto p = output(products, "products");
        const auto rows = output(found, "found");
        without_gil(threads, [&](const Team& team) {
          largest_products(queries, postings, n_items, p, rows, team);
        });
        return py::make_tuple(products, found);
      },
      exact("query_starts"), exact("columns"), exact("query_values"), exact("column_starts"),
      exact("items"), exact("item_values"), py::arg("n_items"), py::arg("k"), py::arg("threads"));
}

}  // namespace nearwise::bindings
