// Each open cluster's nearest, from a short list of candidates and a lower bound on all the rest.
// A merge of unlisted clusters averages their dissimilarities, so the bound outlasts it.
#pragma once

#include <optional>

#include "nearwise/kernels/clusters.hpp"
#include "nearwise/kernels/top_k_heap.hpp"

namespace nearwise {

class ClusterNeighbors {
 public:
  ClusterNeighbors(Clusters& clusters, double max_height)
      : clusters_(clusters), max_height_(max_height), lists_(clusters.n_points()) {}

  // Nothing if the list cannot tell, and row -1 if none is within the greatest height.
  std::optional<Neighbor> nearest(Row id);
  // Lists anew for one cluster, by measuring all the others, and returns its nearest.
  Neighbor scan(Row id, const Team& team);
  // Lists anew for many, by one search among the open clusters.
  void search(const std::vector<Row>& ids, const std::vector<Row>& open, const Team& team);
  void merge(Row removed, Row kept);

 private:
  struct List {
    std::vector<Neighbor> candidates;  // nearest first, and none beyond the bound
    // Infinite if all the rest are beyond the greatest height.
    Neighbor bound{-kInfinity<double>, -1};
    // In merges made: when the cluster last changed, and when its candidates were measured.
    Row changed = 0;
    Row measured = 0;
  };

  void refresh(Row id);
  void sort_and_trim(List& list, std::size_t longest) const;

  Clusters& clusters_;
  double max_height_;
  std::vector<List> lists_;
  Row n_merges_ = 0;
};

}  // namespace nearwise
