// What the routes of a search share: how a pair is measured, and where the neighbours go.
#pragma once

#include "nearwise/kernels/duplicates.hpp"
#include "nearwise/kernels/exact_distance.hpp"
#include "nearwise/kernels/top_k_heap.hpp"

namespace nearwise {

// Both matrices have a row for every query, padded with inf and -1 where neighbours run out.
struct Neighbors {
  Matrix<double> distances;  // may be empty
  Matrix<std::int64_t> rows;
};

// For every query, a list of at most `limit` neighbours.
struct Neighborhoods {
  std::vector<Neighbor>* lists = nullptr;
  Index limit = std::numeric_limits<Row>::max();
};

// Asks for the nearest items as a matrix, or else as lists.
template <class T>
struct SearchRequest {
  StoredRows<T> queries;
  bool are_items;  // if so, no query is its own neighbour
  Neighbors nearest;
  Neighborhoods within{};
  const double* radii_sq = nullptr;    // if any, only what is strictly inside a query's is found
  const std::uint8_t* mask = nullptr;  // 0 for each item that may not be found
};

template <class T>
struct SearchTask : SearchRequest<T> {
  StoredRows<T> points;
  const Duplicates& duplicates;

  // 0 where the results are lists.
  Index k() const { return this->nearest.rows.cols; }

  // How many neighbours to collect. A query that is an item may be among its own until `finish`.
  Index depth() const { return (k() > 0 ? k() : this->within.limit) + this->are_items; }
  double radius_sq(Row query) const {
    return this->radii_sq != nullptr ? this->radii_sq[query] : kInfinity<double>;
  }

  void start(Row query, TopKHeap& heap) const { heap.reset(depth(), radius_sq(query)); }

  // Whether the mask lets through a distinct item, or any of its copies.
  bool wants(Row item) const {
    if (this->mask == nullptr) return true;
    bool is_wanted = false;
    duplicates.visit_equal_rows(item, [&](Row row) {
      is_wanted = this->mask[row] != 0;
      return !is_wanted;
    });
    return is_wanted;
  }

  // Measures a distinct item, and offers it and its copies to the query's heap.
  void offer(Row query, Row item, TopKHeap& heap) const {
    const double distance = exact_distance(this->queries, query, points, item);
    if (distance > heap.radius_sq()) return;
    duplicates.visit_equal_rows(item, [&](Row row) {
      return (this->mask != nullptr && this->mask[row] == 0) || heap.push({distance, row});
    });
  }

  // `found` is sorted. It may be that of an equal query, with a larger radius.
  void finish(Row query, const std::vector<Neighbor>& found) const {
    const Neighbors& result = this->nearest;
    const auto write = [&](Index rank, Neighbor neighbor) {
      if (k() == 0) return this->within.lists[query].push_back(neighbor);
      result.rows[query][rank] = neighbor.row;
      if (result.distances.data != nullptr) result.distances[query][rank] = neighbor.distance;
    };
    if (k() == 0 && found.size() > std::size_t{this->are_items})
      this->within.lists[query].reserve(found.size());
    Index rank = 0;
    for (const Neighbor& neighbor : found) {
      if (rank == depth() - this->are_items || neighbor.distance >= radius_sq(query)) break;
      if (!this->are_items || neighbor.row != query) write(rank++, neighbor);
    }
    for (; rank < k(); ++rank) write(rank, {kInfinity<double>, -1});
  }
};

}  // namespace nearwise
