// Exact nearest neighbours. Distances are squared, and ties go to the lower row.
#pragma once

#include <optional>

#include "nearwise/kernels/coded_search.hpp"
#include "nearwise/sweep/pairing.hpp"
#include "nearwise/sweep/panels.hpp"

namespace nearwise {

// Keeps a view of `points`. Searching changes nothing, so threads may share one.
template <class T>
class Searcher {
 public:
  Searcher(Matrix<const T> points, Selection items, Index expected_queries, const Team& team);

  // Fills the selected rows of `result`. With `are_items`, `queries` are the points themselves,
  // and none is its own neighbour.
  void search(Matrix<const T> queries, Selection selection, bool are_items, Neighbors result,
              const Team& team) const;

  // Whether searches go through the int8 filter.
  bool is_coded() const { return codes_.has_value(); }

 private:
  bool codes_prune(const Team& team) const;

  Matrix<const T> points_;
  Duplicates duplicates_;
  // The distinct items, in one form or the other.
  std::optional<Codes<T>> codes_;
  std::optional<Panels<T>> panels_;
};

// Each anchor's nearest items of its own class. Rows of other points hold -1.
template <class T>
void find_targets(const Pairing<T>& pairing, Matrix<std::int64_t> targets, const Team& team);

}  // namespace nearwise
