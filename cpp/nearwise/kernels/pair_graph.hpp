// A fixed list of (anchor, item) pairs among the rows of one matrix, ordered by anchor.
// It is indexed by item too, so that each row's gradient has one writer.
#pragma once

#include <vector>

#include "nearwise/support/team.hpp"

namespace nearwise {

class PairGraph {
 public:
  static constexpr Index kRowsPerTask = 256;
  static constexpr Index kMaxPairs = std::numeric_limits<Row>::max();

  // The pairs of each anchor stay in the order given.
  PairGraph(Index n_rows, const std::vector<Pair>& pairs);
  // The same with each anchor's items ascending and none twice, in whatever order they came.
  static PairGraph canonical(Index n_rows, const std::vector<std::vector<Pair>>& lists,
                             const Team& team);

  Index n_rows() const { return static_cast<Index>(offsets_.size()) - 1; }
  Index size() const { return offsets_.back(); }
  // Where an anchor's pairs begin, and so where those of the one before end.
  Index offset(Index anchor) const { return offsets_[anchor]; }
  const std::vector<Pair>& pairs() const { return pairs_; }
  // Calls visit(begin, end) in parallel, on ranges of kRowsPerTask rows.
  void for_rows(Index dim, const Team& team, const std::function<void(Index, Index)>& visit) const;

  template <class T>
  void distances(Matrix<const T> points, T* result, const Team& team) const;
  // Adds the gradient of Σ weight × squared distance.
  template <class T>
  void add_gradient(Matrix<const T> points, const T* weights, Matrix<T> gradient,
                    const Team& team) const;

 private:
  PairGraph() = default;
  void group_by_anchor(Index n_rows, const std::vector<Pair>* lists, std::size_t n_lists);
  void index_by_item();

  std::vector<Row> offsets_;
  std::vector<Pair> pairs_;
  std::vector<Row> item_offsets_;
  std::vector<Row> by_item_;  // indices into pairs_
};

}  // namespace nearwise
