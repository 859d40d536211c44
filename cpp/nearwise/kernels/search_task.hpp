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

// In float64 and in a fixed order, so that ties break the same way on every CPU.
template <class T>
double exact_distance(const T* a, const T* b, Index dim) {
  const auto square = [&](Index axis) {
    const double difference = double{a[axis]} - b[axis];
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
struct SearchTask {
  Matrix<const T> points;
  const Duplicates& duplicates;
  Matrix<const T> queries;
  bool are_items;  // if so, no query is its own neighbour
  Neighbors result;

  Index k() const { return result.rows.cols; }

  // Measures a distinct item, and offers it and its copies to the query's heap.
  void offer(Row query, Row item, TopKHeap& heap) const {
    const double distance = exact_distance(queries[query], points[item], points.cols);
    duplicates.visit_equal_rows(
        item, [&](Row row) { return (are_items && row == query) || heap.push({distance, row}); });
  }

  void finish(Row query, TopKHeap& heap) const {
    const std::vector<Neighbor>& found = heap.sorted();
    for (Index rank = 0; rank < k(); ++rank) {
      const Neighbor neighbor =
          rank < static_cast<Index>(found.size()) ? found[rank] : Neighbor{kInfinity<double>, -1};
      result.rows[query][rank] = neighbor.row;
      if (result.distances.data != nullptr) result.distances[query][rank] = neighbor.distance;
    }
  }
};

}  // namespace nearwise
