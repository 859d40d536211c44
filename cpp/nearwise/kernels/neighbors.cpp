#include "nearwise/kernels/neighbors.hpp"

#include <utility>

#include "nearwise/kernels/listed_search.hpp"
#include "nearwise/kernels/mask.hpp"
#include "nearwise/sweep/block.hpp"
#include "nearwise/sweep/centre.hpp"

namespace nearwise {
namespace {

// With fewer axes or items, the float32 tiles are as fast as the int8 filter.
constexpr Index kMinCodedAxes = 64;
// Rows are stored as float16 to save memory, and panels would take twice theirs.
constexpr Index kMinCodedHalfAxes = 32;
constexpr Index kMinCodedItems = 1024;
// If the axes that the boxes cover hold more of the variance, the boxes save more than int8 does.
constexpr double kMaxBoxVariance = 0.75;
// Below this width, or where an eighth of the axes hold more of the variance, tiles are fast enough
// that codes serve only if they leave few items to measure.
constexpr Index kMinSlowTileAxes = 192;
constexpr double kMaxSlowTileVariance = 0.85;
// Packing panels costs about as much as measuring every item for this many queries.
constexpr Index kQueriesWorthPanels = 16;

// Measuring this many items takes about half as long as a query's sweep through panels.
Index measuring_budget(Index n_items, Index k) { return n_items / 64 + 16 * k; }

template <class T>
struct SearchWorker {
  SearchWorker(const Panels<T>& panels, const Team& team)
      : block(panels, team), wanted(panels.chunk_size()) {}

  Block<T> block;
  std::vector<Row> wanted;  // of one anchor's hits in a chunk
  TopKHeap heaps[kMaxBlockRows];
};

template <class T>
void panel_search(const Panels<T>& panels, const SearchTask<T>& task, Selection queries,
                  const Team& full_team) {
  const Team team =
      full_team.for_work(sweep_work(queries.size, panels.items().size(), task.points.cols));
  const OrderedPoints<T> anchors = panels.prepare_anchors(task.queries, queries, team);
  const std::vector<Row>& item_rows = panels.items().rows;

  for_each_block(
      anchors.size(), team, [&] { return std::make_unique<SearchWorker<T>>(panels, team); },
      [&](SearchWorker<T>& worker, Index begin, Index end) {
        worker.block.load(anchors, begin, end);
        for (Index at = 0; at < end - begin; ++at) {
          task.start(anchors.rows[begin + at], worker.heaps[at]);
          worker.block.set_radius_sq(at, worker.heaps[at].radius_sq());
        }
        worker.block.sweep([&](Index anchor, const Row* items, Index count) {
          const Row query = anchors.rows[begin + anchor];
          TopKHeap& heap = worker.heaps[anchor];
          Row* wanted = worker.wanted.data();
          Index size = 0;
          for (Index at = 0; at < count; ++at) {
            wanted[size] = item_rows[items[at]];
            size += task.wants(wanted[size]);
          }
          if (size == 0) {
            worker.block.skip_unwanted(items[0] / panels.chunk_size(),
                                       [&](Index item) { return task.wants(item_rows[item]); });
          }
          for (Index at = 0; at < size; ++at)
            task.points.with_row(wanted[at], [](const auto* row) { __builtin_prefetch(row); });
          for (Index at = 0; at < size; ++at) task.offer(query, wanted[at], heap);
          worker.block.set_radius_sq(anchor, heap.radius_sq());
          return true;
        });
        for (Index at = 0; at < end - begin; ++at)
          task.finish(anchors.rows[begin + at], worker.heaps[at].sorted());
        team.report(begin, anchors.size());
      });
}

std::vector<std::vector<Row>> split_by_class(Selection rows, const Row* labels, Index n_classes) {
  std::vector<std::vector<Row>> classes(n_classes);
  for (Index at = 0; at < rows.size; ++at) classes[labels[rows[at]]].push_back(rows[at]);
  return classes;
}

}  // namespace

template <class T>
Searcher<T>::Searcher(StoredRows<T> points, Selection items, Index expected_queries,
                      const Team& team)
    : points_(points), n_items_(items.size) {
  const std::vector<Row> distinct = duplicates_.set_aside(points, items, team);
  Frame<T> frame(points, select(distinct), expected_queries, Axes::kAll, team);
  centre_ = frame.centre();
  const bool suits_codes = points.is_half()
                               ? points.cols >= kMinCodedHalfAxes
                               : points.cols >= kMinCodedAxes &&
                                     frame.variance_before(simd::kBoxAxes) <= kMaxBoxVariance;
  if (suits_codes && simd::instruction_set().codes != nullptr && points.cols <= kMaxCodedAxes &&
      select(distinct).size >= kMinCodedItems) {
    const bool must_be_tight =
        !points.is_half() && (points.cols < kMinSlowTileAxes ||
                              frame.variance_before(points.cols / 8) > kMaxSlowTileVariance);
    if (prunes(codes_.emplace(points, select(distinct), frame, team), must_be_tight, team)) return;
    codes_.reset();
  }
  pack(std::move(frame), select(distinct), team);
}

template <class T>
Searcher<T>::Searcher(StoredRows<T> points, CodeBook book, Duplicates duplicates)
    : points_(points),
      n_items_(points.rows),
      duplicates_(std::move(duplicates)),
      codes_(std::in_place, std::move(book), points.rows, points.cols) {
  centre_ = codes_->centre();
  // Every row must be an item, or else a copy of one, just once.
  enum Role : std::uint8_t { kNone, kItem, kCopy };
  std::vector<Role> roles(points.rows, kNone);
  const auto& copies = duplicates_.copies();
  bool suits = codes_->size() + static_cast<Index>(copies.size()) == points.rows &&
               std::is_sorted(copies.begin(), copies.end());
  for (const Row item : codes_->items()) suits &= std::exchange(roles[item], kItem) == kNone;
  for (const auto& [first, copy] : copies) {
    suits = suits && 0 <= first && first < copy && copy < points.rows && roles[first] == kItem &&
            std::exchange(roles[copy], kCopy) == kNone;
  }
  if (!suits) throw std::invalid_argument("the codes do not suit the rows");
}

template <class T>
const Panels<T>& Searcher<T>::pack(Frame<T> frame, Selection items, const Team& team) const {
  auto packed = std::make_unique<Panels<T>>(std::move(frame), points_, items, team);
  packed->drop_item_coordinates();
  const Panels<T>* none = nullptr;
  if (panels_->published.compare_exchange_strong(none, packed.get()))
    panels_->owned = std::move(packed);
  return *panels_->published;
}

// Tries a few of the items as queries.
template <class T>
bool Searcher<T>::prunes(const Codes<T>& codes, bool must_be_tight, const Team& team) const {
  constexpr Index kQueries = 8;
  constexpr Index kNeighbors = 10;
  const Selection items = select(codes.items());
  std::vector<T> queries(kQueries * points_.cols);
  for (Index at = 0; at < kQueries; ++at) {
    points_.copy_row(items[(2 * at + 1) * items.size / (2 * kQueries)],
                     &queries[at * points_.cols]);
  }
  std::int64_t found[kQueries * kNeighbors];
  const SearchTask<T> task{{Matrix<const T>{queries.data(), kQueries, points_.cols},
                            false,
                            {{}, {found, kQueries, kNeighbors}}},
                           points_,
                           duplicates_};
  // On one thread, so that the choice does not depend on the team.
  const Index budget = must_be_tight ? 6 * kNeighbors : measuring_budget(items.size, kNeighbors);
  return coded_search(codes, task, {nullptr, kQueries}, budget, team.at_most(1)).size() <
         kQueries / 2;
}

template <class T>
void Searcher<T>::search(const SearchRequest<T>& request, Selection queries,
                         const Team& team) const {
  const MaskPlan plan = plan_mask(request.mask, points_.rows, queries.size);
  if (plan.route == MaskRoute::kFilter) return search_all(request, queries, team);
  if (plan.route == MaskRoute::kIndex) {
    return Searcher(points_, select(plan.kept), queries.size, team)
        .search_all(request, queries, team);
  }
  // The other routes refuse a far query as they centre it.
  std::vector<double> centred(points_.cols);
  for (Index at = 0; at < queries.size; ++at) {
    request.queries.centre_row(queries[at], centre_.data(), centred.data());
    check_coordinates(centred.data(), points_.cols, largest_coordinate<T>(points_.cols));
  }
  listed_search<T>({request, points_, Duplicates()}, queries, plan.kept, team);
}

// Both lists ascend without repeats, so it is enough that they are as long and one has the other.
template <class T>
bool Searcher<T>::are_the_items(Selection queries, const Codes<T>& codes) const {
  if (queries.size != n_items_) return false;
  bool are_asked = true;
  for (const Row item : codes.items()) {
    duplicates_.visit_equal_rows(item, [&](Row row) {
      return are_asked &= queries.list == nullptr
                              ? row < queries.size
                              : std::binary_search(queries.list, queries.list + queries.size, row);
    });
  }
  return are_asked;
}

template <class T>
void Searcher<T>::search_all(const SearchRequest<T>& request, Selection selection,
                             const Team& team) const {
  const SearchTask<T> task{request, points_, duplicates_};
  const Panels<T>* panels = panels_->published;
  if (selection.size == 0) return;
  if (!codes_) return panel_search(*panels, task, selection, team);

  const Selection items = select(codes_->items());
  const Index budget =
      measuring_budget(items.size, std::max(task.k(), std::min<Index>(task.depth(), 16)));
  const std::vector<Row> rest = request.are_items && are_the_items(selection, *codes_)
                                    ? coded_join(*codes_, task, budget, team)
                                    : coded_search(*codes_, task, selection, budget, team);
  if (rest.empty()) return;
  const Index demand = panels_->demand += select(rest).size;
  if (panels == nullptr && demand >= kQueriesWorthPanels) {
    panels = &pack({points_, items, select(rest).size, Axes::kAll, team}, items, team);
  }
  if (panels != nullptr) return panel_search(*panels, task, select(rest), team);
  coded_search(*codes_, task, select(rest), items.size, team);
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
        .search({pairing.points, true, {{}, targets}}, queries, searchers);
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
  team.for_work(small_work).parallel_for(static_cast<Index>(small.size()), [&](Index at, int) {
    search_class(small[at], Team());
  });
}

template class Searcher<float>;
template class Searcher<double>;
template void find_targets(const Pairing<float>&, Matrix<std::int64_t>, const Team&);
template void find_targets(const Pairing<double>&, Matrix<std::int64_t>, const Team&);

}  // namespace nearwise
