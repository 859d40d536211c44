// Each sparse query's largest dot products with sparse items, through an inverted index.
#pragma once

#include "nearwise/support/team.hpp"

namespace nearwise {

// A compressed sparse matrix, by its rows or by its columns.
struct SparseLines {
  const std::int64_t* starts;
  const Row* indices;
  const float* values;
};

// `queries` is by rows and `postings` is the items by columns. The outputs have a row for each
// query, largest first, and at most `n_items` columns. Ties go to the lower item.
void largest_products(SparseLines queries, SparseLines postings, Index n_items,
                      Matrix<float> products, Matrix<Row> items, const Team& team);

}  // namespace nearwise
