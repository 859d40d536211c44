// A weighted sample of each anchor's neighbours, by priority sampling (Duffield, Lund and Thorup,
// 2007). A pair's key is its squared distance less random noise, and the least keys are kept. So
// the nearest items are certain to be listed, and a farther one stands for others like it.
#pragma once

#include "nearwise/support/team.hpp"

namespace nearwise {

// A row for each anchor. A listed item counts as if its squared distance were raised by its offset.
// A short list is padded with the anchor itself, at an infinite offset.
template <class T, class Item = std::conditional_t<std::is_const_v<T>, const Row, Row>>
struct NeighborLists {
  Matrix<Item> items;
  Matrix<T> offsets;
};

template <class T>
struct SamplingPlan {
  // How many items an anchor lists of the other classes, and of its own.
  Index sizes[2];
  // Rows i and j have noise[i + j], which is to be exponentially distributed at this rate.
  const T* noise;
  T rate;
};

// An item's offset is the logarithm of the chance that it had of being listed, so sums over a list
// estimate those over all the rows without bias. If every row is an anchor, each pair is visited
// once. The points should be about the origin, and it is quickest if they are in random order.
template <class T>
void sample_neighbors(Matrix<const T> points, const Row* labels, Selection anchors,
                      const SamplingPlan<T>& plan, NeighborLists<T> lists, const Team& team);

}  // namespace nearwise
