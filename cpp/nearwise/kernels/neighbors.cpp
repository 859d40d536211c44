#include "nearwise/kernels/neighbors.hpp"

#include "nearwise/kernels/top_k_heap.hpp"
#include "nearwise/support/blas.hpp"
#include "nearwise/sweep/block.hpp"

namespace nearwise {
namespace {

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
struct SearchWorker {
  SearchWorker(const Panels<T>& panels, const Team& team) : block(panels, team) {}

  Block<T> block;
  TopKHeap heaps[kMaxBlockRows];
};

void write_row(const std::vector<Neighbor>& found, Row query, Neighbors result) {
  for (Index rank = 0; rank < result.rows.cols; ++rank) {
    const Neighbor neighbor =
        rank < static_cast<Index>(found.size()) ? found[rank] : Neighbor{kInfinity<double>, -1};
    result.rows[query][rank] = neighbor.row;
    if (result.distances.data != nullptr) {
      result.distances[query][rank] = neighbor.distance;
    }
  }
}

std::vector<std::vector<Row>> split_by_class(Selection rows, const Row* labels, Index n_classes) {
  std::vector<std::vector<Row>> classes(n_classes);
  for (Index at = 0; at < rows.size; ++at) classes[labels[rows[at]]].push_back(rows[at]);
  return classes;
}

Selection select(const std::vector<Row>& rows) {
  return {rows.data(), static_cast<Index>(rows.size())};
}

}  // namespace

template <class T>
Searcher<T>::Searcher(Matrix<const T> points, Selection items, Index expected_queries,
                      const Team& team)
    : points_(points),
      panels_(points, select(duplicates_.set_aside(points, items)), expected_queries, team) {
  panels_.drop_item_coordinates();
}

template <class T>
void Searcher<T>::search(Matrix<const T> queries, Selection selection, bool are_items,
                         Neighbors result, const Team& full_team) const {
  const Index dim = points_.cols;
  const Team team = full_team.for_work(sweep_work(selection.size, panels_.items().size(), dim));
  const OrderedPoints<T> anchors = panels_.prepare_anchors(queries, selection, team);
  const std::vector<Row>& item_rows = panels_.items().rows;

  for_each_block(
      anchors.size(), team, [&] { return std::make_unique<SearchWorker<T>>(panels_, team); },
      [&](SearchWorker<T>& worker, Index begin, Index end) {
        worker.block.load(anchors, begin, end);
        for (Index at = 0; at < end - begin; ++at) worker.heaps[at].reset(result.rows.cols);
        worker.block.sweep([&](Index anchor, const Row* items, Index count) {
          const Row query = anchors.rows[begin + anchor];
          TopKHeap& heap = worker.heaps[anchor];
          for (Index at = 0; at < count; ++at) __builtin_prefetch(points_[item_rows[items[at]]]);
          for (Index at = 0; at < count; ++at) {
            const Row first = item_rows[items[at]];
            const double distance = exact_distance(queries[query], points_[first], dim);
            duplicates_.visit_equal_rows(first, [&](Row row) {
              return (are_items && row == query) || heap.push({distance, row});
            });
          }
          worker.block.set_radius_sq(anchor, heap.radius_sq());
          return true;
        });
        for (Index at = 0; at < end - begin; ++at) {
          write_row(worker.heaps[at].sorted(), anchors.rows[begin + at], result);
        }
      });
}

template <class T>
void find_targets(const Pairing<T>& pairing, Matrix<std::int64_t> targets, const Team& team) {
  std::fill_n(targets.data, targets.rows * targets.cols, -1);
  if (targets.rows == 0) return;
  const Index n_classes =
      1 + Index{*std::max_element(pairing.labels, pairing.labels + targets.rows)};
  const auto anchors = split_by_class(pairing.anchors, pairing.labels, n_classes);
  const auto items = split_by_class(pairing.items, pairing.labels, n_classes);

  const auto work = [&](Index label) {
    return sweep_work(select(anchors[label]).size, select(items[label]).size, pairing.points.cols);
  };
  const auto search_class = [&](Index label, const Team& searchers) {
    if (work(label) == 0) return;
    const Selection queries = select(anchors[label]);
    Searcher<T>(pairing.points, select(items[label]), queries.size, searchers)
        .search(pairing.points, queries, true, {{}, targets}, searchers);
  };

  // A small class is one worker's task, and a large one is shared by all.
  constexpr double kLargeClassWork = 5e8;
  std::vector<Index> small;
  double small_work = 0;
  for (Index label = 0; label < n_classes; ++label) {
    if (work(label) > kLargeClassWork) {
      search_class(label, team);
    } else {
      small.push_back(label);
      small_work += work(label);
    }
  }
  team.for_work(small_work)
      .at_most(kMaxBlasCallers)
      .parallel_for(static_cast<Index>(small.size()),
                    [&](Index at, int) { search_class(small[at], Team()); });
}

template class Searcher<float>;
template class Searcher<double>;
template void find_targets(const Pairing<float>&, Matrix<std::int64_t>, const Team&);
template void find_targets(const Pairing<double>&, Matrix<std::int64_t>, const Team&);

}  // namespace nearwise
