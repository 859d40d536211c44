// Exact nearest neighbours. Distances are squared, and ties go to the lower row.
#pragma once

#include "nearwise/kernels/duplicates.hpp"
#include "nearwise/sweep/pairing.hpp"
#include "nearwise/sweep/panels.hpp"

namespace nearwise {

// Both matrices have a row for every query, padded with inf and -1 where neighbours run out.
struct Neighbors {
  Matrix<double> distances;  // may be empty
  Matrix<std::int64_t> rows;
};

// Keeps a view of `points`. Searching changes nothing, so threads may share one.
template <class T>
class Searcher {
 public:
  Searcher(Matrix<const T> points, Selection items, Index expected_queries, const Team& team);

  // Fills the selected rows of `result`. With `are_items`, `queries` are the points themselves,
  // and none is its own neighbour.
  void search(Matrix<const T> queries, Selection selection, bool are_items, Neighbors result,
              const Team& team) const;

 private:
  Matrix<const T> points_;
  Duplicates duplicates_;
  Panels<T> panels_;  // of the distinct items
};

// Each anchor's nearest items of its own class. Rows of other points hold -1.
template <class T>
void find_targets(const Pairing<T>& pairing, Matrix<std::int64_t> targets, const Team& team);

}  // namespace nearwise
