#include "nearwise/sweep/panels.hpp"

#include <cmath>

namespace nearwise {
namespace {

constexpr Index kBoxesSize = Index{2} * simd::kBoxAxes * simd::kChunkPanels;

std::vector<Row> identity_order(Index size) { return listed({nullptr, size}); }

template <class T>
OrderedPoints<T> reorder(Matrix<const T> transformed, Selection selection,
                         const std::vector<Row>& order, const Team& team) {
  OrderedPoints<T> result{transformed.cols, gather(transformed, select(order), team), order, {}};
  for (Row& row : result.rows) row = selection[row];
  return result;
}

}  // namespace

template <class T>
PointNorms<T>::PointNorms(const T* point, const Frame<T>& frame) {
  const simd::Stages& stages = frame.stages();
  double norm_sq = 0;
  Index axis = 0;
  for (int stage = 0; stage < stages.count; ++stage) {
    double squares = 0;
    for (; axis < stages.ends[stage]; ++axis) squares += double{point[axis]} * point[axis];
    half_norms[stage] = static_cast<T>(squares / 2);
    norm_sq += squares;
  }
  half_norms[0] -= static_cast<T>(frame.relative_error() * norm_sq / 2);
  error_bound = static_cast<T>(frame.relative_error() * std::sqrt(norm_sq));
}

template <class T>
Panels<T>::Panels(Frame<T> frame, StoredRows<T> points, Selection items, const Team& team,
                  const Row* classes)
    : kernels_(simd::kernels<T>()), frame_(std::move(frame)) {
  Buffer<T> coordinates = frame_.transform(points, items, team);
  const Matrix<const T> transformed{coordinates.data(), items.size, frame_.dim()};

  std::vector<Row> order = identity_order(items.size);
  std::vector<Index> bounds{0};
  if (classes != nullptr) {
    const auto precedes = [&](Row a, Row b) { return classes[items[a]] < classes[items[b]]; };
    std::stable_sort(order.begin(), order.end(), precedes);
    for (Index at = 1; at < items.size; ++at) {
      if (precedes(order[at - 1], order[at])) bounds.push_back(at);
    }
  }
  bounds.push_back(items.size);
  // A single chunk has too few panels for pruning to repay a k-d tree.
  if (items.size > chunk_size()) order_.arrange(transformed, order, bounds, width(), team);
  items_ = reorder(transformed, items, order, team);
  coordinates = Buffer<T>();  // or the panels would be a third copy
  items_.start_leaves = identity_order(items.size);

  panels_ = Buffer<T>(n_panels() * panel_size());
  boxes_ = Buffer<T>(n_chunks() * kBoxesSize);
  team.for_work(32.0 * static_cast<double>(panels_.size()))
      .parallel_for(n_chunks(), [&](Index chunk, int) { pack_chunk(chunk); });
}

template <class T>
void Panels<T>::pack_chunk(Index chunk) {
  const Index dim = frame_.dim();
  const Index lanes = width();
  const int stages = frame_.stages().count;
  T* boxes = &boxes_[chunk * kBoxesSize];
  for (Index side = 0; side < Index{2} * simd::kBoxAxes; ++side) {
    std::fill_n(boxes + side * simd::kChunkPanels, simd::kChunkPanels,
                side % 2 == 0 ? kInfinity<T> : -kInfinity<T>);
  }

  const Index first = chunk * simd::kChunkPanels;
  for (Index panel = first; panel < std::min(first + simd::kChunkPanels, n_panels()); ++panel) {
    T* norms = &panels_[panel * panel_size()];
    T* coordinates = norms + stages * lanes;
    const Index filled = std::min(lanes, items_.size() - panel * lanes);
    if (filled < lanes) {
      std::fill_n(norms, stages * lanes, kInfinity<T>);
      std::fill_n(coordinates, dim * lanes, T{0});
    }
    for (Index lane = 0; lane < filled; ++lane) {
      const T* point = items_[panel * lanes + lane];
      const PointNorms<T> point_norms(point, frame_);
      for (int stage = 0; stage < stages; ++stage) {
        norms[stage * lanes + lane] = point_norms.half_norms[stage];
      }
      for (Index axis = 0; axis < dim; ++axis) coordinates[axis * lanes + lane] = point[axis];
      for (Index axis = 0; axis < std::min<Index>(dim, simd::kBoxAxes); ++axis) {
        T* low = boxes + 2 * axis * simd::kChunkPanels + (panel - first);
        T* high = low + simd::kChunkPanels;
        *low = std::min(*low, point[axis] - point_norms.error_bound);
        *high = std::max(*high, point[axis] + point_norms.error_bound);
      }
    }
  }
}

template <class T>
simd::Chunk<T> Panels<T>::chunk(Index number) const {
  const Index first_panel = number * simd::kChunkPanels;
  const Index first_item = first_panel * width();
  const bool items_have_radius = !item_radius_sq_.empty();
  return {&panels_[first_panel * panel_size()], &boxes_[number * kBoxesSize],
          items_have_radius ? &item_radius_sq_[first_item] : nullptr,
          items_have_radius ? &panel_radius_sq_[first_panel] : nullptr,
          static_cast<Row>(first_item)};
}

template <class T>
simd::PanelMask Panels<T>::panels_from(Index chunk, Index first_item) const {
  const auto panels_before = [&](Index panel) {
    const Index count =
        std::clamp<Index>(panel - chunk * simd::kChunkPanels, 0, simd::kChunkPanels);
    return (simd::PanelMask{1} << count) - 1;
  };
  return panels_before(n_panels()) & ~panels_before(first_item / width());
}

template <class T>
OrderedPoints<T> Panels<T>::prepare_anchors(StoredRows<T> points, Selection anchors,
                                            const Team& team) const {
  const Buffer<T> coordinates = frame_.transform(points, anchors, team);
  const Matrix<const T> transformed{coordinates.data(), anchors.size, frame_.dim()};
  std::vector<Row> start_leaves(anchors.size);
  for (Index at = 0; at < anchors.size; ++at) {
    start_leaves[at] = static_cast<Row>(order_.locate(transformed[at]));
  }
  std::vector<Row> order = identity_order(anchors.size);
  std::stable_sort(order.begin(), order.end(),
                   [&](Row a, Row b) { return start_leaves[a] < start_leaves[b]; });

  OrderedPoints<T> result = reorder(transformed, anchors, order, team);
  for (const Row at : order) result.start_leaves.push_back(start_leaves[at]);
  return result;
}

template <class T>
void Panels<T>::set_item_radii_sq(const std::vector<T>& radii_sq) {
  item_radius_sq_.assign(n_panels() * width(), -kInfinity<T>);
  panel_radius_sq_.assign(n_chunks() * simd::kChunkPanels, -kInfinity<T>);
  for (Index at = 0; at < items_.size(); ++at) {
    item_radius_sq_[at] = pad_radius_sq(radii_sq[at]);
    panel_radius_sq_[at / width()] = std::max(panel_radius_sq_[at / width()], item_radius_sq_[at]);
  }
}

template <class T>
T Panels<T>::pad_radius_sq(double radius_sq) const {
  // The floor covers products that underflow.
  const double floor = static_cast<double>(frame_.dim()) * std::numeric_limits<T>::min();
  return static_cast<T>(radius_sq * (1 + frame_.relative_error()) + floor);
}

template struct PointNorms<float>;
template struct PointNorms<double>;
template class Panels<float>;
template class Panels<double>;

}  // namespace nearwise
