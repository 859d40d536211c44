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

// For every query, a squared radius and a list for the items that are strictly inside it.
struct Neighborhoods {
  const double* radii_sq = nullptr;
  std::vector<Neighbor>* lists = nullptr;
};

// Asks for the nearest items, or else for all those within a radius.
template <class T>
struct SearchRequest {
  Matrix<const T> queries;
  bool are_items;  // if so, no query is its own neighbour
  Neighbors nearest;
  Neighborhoods within{};
  const std::uint8_t* mask = nullptr;  // 0 for each item that may not be found
};

// In float64 and in a fixed order, so that ties break the same way on every CPU.
template <class T, class Stored>
double exact_distance(const T* a, const Stored* b, Index dim) {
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

  // 0 in a search by radius.
  Index k() const { return this->nearest.rows.cols; }

  void start(Row query, TopKHeap& heap) const {
    if (k() > 0) return heap.reset(k());
    heap.reset(points.rows + 1, this->within.radii_sq[query]);
  }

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
      return exact_distance(this->queries[query], values, points.cols);
    });
    duplicates.visit_equal_rows(item, [&](Row row) {
      const bool is_masked = this->mask != nullptr && this->mask[row] == 0;
      return is_masked || (this->are_items && row == query) || heap.push({distance, row});
    });
  }

  void finish(Row query, TopKHeap& heap) const {
    const std::vector<Neighbor>& found = heap.sorted();
    if (k() == 0) this->within.lists[query] = found;
    const Neighbors& result = this->nearest;
    for (Index rank = 0; rank < k(); ++rank) {
      const Neighbor neighbor =
          rank < static_cast<Index>(found.size()) ? found[rank] : Neighbor{kInfinity<double>, -1};
      result.rows[query][rank] = neighbor.row;
      if (result.distances.data != nullptr) result.distances[query][rank] = neighbor.distance;
    }
  }
};

}  // namespace nearwise
