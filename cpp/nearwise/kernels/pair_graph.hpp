// A fixed list of (anchor, item) pairs among the rows of one matrix, ordered by anchor.
// It is indexed by item too, so that each row's gradient has one writer.
#pragma once

#include <vector>

#include "nearwise/support/team.hpp"

namespace nearwise {

struct Pair {
  Row anchor;
  Row item;
};

class PairGraph {
 public:
  static constexpr Index kRowsPerTask = 256;
  static constexpr Index kMostPairs = std::numeric_limits<Row>::max();

  // The pairs of each anchor stay in the order given.
  PairGraph(Index n_rows, const std::vector<Pair>& pairs);
  // The same with each anchor's items ascending and none twice, in whatever order they came.
  static PairGraph canonical(Index n_rows, const std::vector<std::vector<Pair>>& lists,
                             const Team& team);

  Index n_rows() const { return static_cast<Index>(offsets_.size()) - 1; }
  Index size() const { return offsets_.back(); }
  Index offset(Index anchor) const { return offsets_[anchor]; }
  Index degree(Index anchor) const { return offsets_[anchor + 1] - offsets_[anchor]; }
  const Row* items_of(Index anchor) const { return items_.data() + offsets_[anchor]; }
  std::vector<Pair> pairs() const;
  Team team_for(Index dim, const Team& team) const;

  template <class T>
  void distances(Matrix<const T> points, T* result, const Team& team) const;
  // Adds the gradient of Σ weight × squared distance.
  template <class T>
  void add_gradient(Matrix<const T> points, const T* weights, Matrix<T> gradient,
                    const Team& team) const;
  // The same, for the items' ends of the pairs alone.
  template <class T>
  void add_item_gradient(Matrix<const T> points, const T* weights, Matrix<T> gradient,
                         const Team& team) const;

 private:
  PairGraph() = default;
  void group_by_anchor(Index n_rows, const std::vector<Pair>* lists, std::size_t n_lists);
  void index_by_item();

  std::vector<Row> offsets_;
  std::vector<Row> items_;
  std::vector<Row> item_offsets_;
  std::vector<Row> item_anchors_;
  std::vector<Row> item_pairs_;  // the place of each in items_
};

}  // namespace nearwise
