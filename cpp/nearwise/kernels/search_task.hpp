// What the routes of a search share: how a pair is measured, and where the neighbours go.
#pragma once

#include "nearwise/kernels/duplicates.hpp"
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
  const double* radii_sq = nullptr;  // if any, only what is strictly inside a query's is found
  const std::uint8_t* mask = nullptr;  // 0 for each item that may not be found
};

// In float64 and in a fixed order, so that ties break the same way on every CPU.
template <class Asked, class Stored>
double exact_distance(const Asked* a, const Stored* b, Index dim) {
  const auto square = [&](Index axis) {
    const double difference = double{a[axis]} - double{b[axis]};
    return difference * difference;
  };
  double parts[8] = {};
  Index axis = 0;
  for (; axis + 8 <= dim; axis += 8) {
    for (Index part = 0; part < 8; ++part) parts[part] += square(axis + part);
  }
  double total = ((parts[0] + parts[1]) + (parts[2] + parts[3])) +
                 ((parts[4] + parts[5]) + (parts[6] + parts[7]));
  for (; axis < dim; ++axis) total += square(axis);
  return total;
}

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
    const double distance = points.with_row(item, [&](const auto* values) {
      return this->queries.with_row(
          query, [&](const auto* asked) { return exact_distance(asked, values, points.cols); });
    });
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
